// The kernel tester: tester SUITE [ROUNDS [FIRST_SEED]]. A failure prints the call and the seed that repeats it.
#include <atomic>
#include <cmath>
#include <cstdio>
#include <map>
#include <set>
#include <thread>

#include "ops/cpu/pairing.h"
#include "ops/cpu/partition.h"
#include "ops/spec/checks.h"
#include "python/binding/thread_pool.h"
#include "tests/native/host.h"
#include "tests/native/reference.h"

extern "C" [[gnu::weak]] int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void*, size_t),
                                                                       void (*on_free)(const volatile void*));

namespace oea::test {
namespace {

struct Seeds {
  int rounds, first;
};

template <class... Parts>
void expect(bool condition, const Parts&... parts) {
  if (!condition) refuse<std::logic_error>(parts...);
}

// Calls test(chain, kernels) for each seed, subject and instruction set. Every `large_every`th round is large.
template <class Test>
void for_each_chain(Seeds seeds, int large_every, Test test) {
  for (int seed = seeds.first; seed < seeds.first + seeds.rounds; ++seed) {
    Choices choices(seed);
    for (Subject subject : kSubjects) {
      // Products have by far the most kernels.
      for (int repeat = subject == Subject::quant_matmul ? 4 : 1; repeat > 0; --repeat) {
        const Chain chain = draw_chain(choices, subject, seed % large_every == 0);
        for (const std::string& isa : cpu::available_isas()) {
          try {
            test(chain, cpu::kernels_for(isa));
          } catch (const std::exception& error) {
            std::string calls;
            for (const Call& call : chain) calls += call.text();
            expect(false, "seed ", seed, " on ", isa, ": ", error.what(), "\n", calls);
          }
        }
      }
    }
  }
}

void compare_with_reference(const Call& call, const std::vector<Array>& results) {
  const Operator op = call.op();
  const std::vector<Tensor> tensors = call.tensors();
  const Inputs inputs(tensors.data(), tensors.size());
  const Expected expected = std::visit([&](const auto& typed) { return reference(typed, inputs); }, op);
  expect(expected.size() == results.size(), "there are ", results.size(), " outputs");
  for (size_t slot = 0; slot < results.size(); ++slot) {
    Tensor got = results[slot].tensor();
    const auto* quant = std::get_if<DynamicQuant>(&op);
    if (quant && slot == DynamicQuant::kY) got = {resolve(*quant, inputs).format, inputs[0].shape, got.data};
    expect(got.shape.count() == static_cast<int64_t>(expected[slot].size()), "output ", slot, " has shape ", got.shape);
    for (size_t index = 0; index < expected[slot].size(); ++index) {
      const auto [value, error] = expected[slot][index];
      const double actual = value_at(got, index);
      expect(std::fabs(actual - value) <= error || !std::isfinite(error), call.op_type, " output ", slot, ", element ",
             index, " is ", actual, "; expected ", value, " within ", error);
    }
  }
}

// Each call alone against the reference. Then the chain as one group, with the guard pages at the other end and
// the work cut for many threads, must give the same bits.
void test_kernels(Seeds seeds) {
  std::set<MatmulMode> modes;
  for_each_chain(seeds, 16, [&](const Chain& chain, const cpu::Kernels& kernels) {
    CountingThreads one(1), several(7), many(64);
    std::vector<Array> results;
    for (Call call : chain) {
      for (Operand& input : call.inputs) {
        if (input.previous_output >= 0) input = {results[input.previous_output]};
      }
      results = CompiledChain({call}, kernels, Edge::back).run(one);
      compare_with_reference(call, results);
      const Operator op = call.op();
      const std::vector<Tensor> inputs = call.tensors();
      if (auto* product = std::get_if<QuantMatmul>(&op))
        modes.insert(resolve(*product, {inputs.data(), inputs.size()}).mode);
    }
    expect(CompiledChain(chain, kernels, Edge::front).run(several) == results, "the bits differ on 7 threads");
    expect(CompiledChain(chain, kernels, Edge::back).run(many) == results, "the bits differ on 64 threads");
  });
  expect(seeds.rounds < 64 || modes.size() == static_cast<size_t>(MatmulMode::t_cg) + 1, "some mode was never drawn");
}

// Pairing depends on the data, so this shows that the draws above reach all of it.
void test_pairing(Seeds seeds) {
  static const cpu::Pairing* real;
  static int paired_tiles, layer_tiles, row_outliers;
  for_each_chain(seeds, 16, [](const Chain& chain, cpu::Kernels kernels) {
    if (!kernels.pairing) return;
    real = kernels.pairing;
    cpu::Pairing counting = *real;
    counting.paired.tiles[3][3].whole = [](const cpu::Tile& tile) {
      ++paired_tiles, real->paired.tiles[3][3].whole(tile);
    };
    counting.layers.tiles[3][3].whole = [](const cpu::Tile& tile) {
      ++layer_tiles, real->layers.tiles[3][3].whole(tile);
    };
    counting.add_row_outliers = [](const cpu::RowOutliers& list) { ++row_outliers, real->add_row_outliers(list); };
    kernels.pairing = &counting;
    CountingThreads one(1);
    CompiledChain(chain, kernels, Edge::back).run(one);
  });
  expect(!real || (paired_tiles && layer_tiles && row_outliers), "a kernel of Pairing never ran");
}

void test_concurrency(Seeds seeds) {
  for_each_chain(seeds, 1, [](const Chain& chain, const cpu::Kernels& kernels) {
    const CompiledChain compiled(chain, kernels, Edge::back);
    std::vector<Array> results[3];
    std::vector<std::thread> callers;
    for (std::vector<Array>& result : results) {
      callers.emplace_back([&] {
        binding::PooledThreads pool(3);
        result = compiled.run(pool);
      });
    }
    for (std::thread& caller : callers) caller.join();
    expect(results[0] == results[1] && results[0] == results[2], "concurrent runs differ");
  });
}

void test_allocation(Seeds seeds) {
  static std::atomic<int64_t> allocations;
  expect(__sanitizer_install_malloc_and_free_hooks, "this suite needs a build with a sanitizer");
  __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) { ++allocations; },
                                            [](const volatile void*) {});
  for_each_chain(seeds, 4, [](const Chain& chain, const cpu::Kernels& kernels) {
    const CompiledChain compiled(chain, kernels, Edge::back);
    CompiledChain::Run run(compiled, Edge::back);
    CountingThreads threads(3);
    run.execute(threads);
    const int64_t before = allocations;
    expect(before > 0, "allocations are not being counted");
    run.execute(threads);
    expect(allocations == before, "a warm run allocates ", allocations - before, " times");
  });
}

// The blocks tile the output, and no thread that takes them in turn gets much more than its share.
void check_partition(const cpu::ProductSize& size, int threads) {
  const cpu::Partition partition(size, threads);
  const std::string where = "m = " + std::to_string(size.rows) + ", n = " + std::to_string(size.columns) + " on " +
                            std::to_string(threads) + " threads";
  std::vector<int64_t> loads(threads);
  cpu::Span rows{0, 0}, columns{0, size.columns};
  for (int64_t task = 0; task < partition.tasks(); ++task) {
    const bool new_rows = columns.end == size.columns;
    const int64_t first_row = new_rows ? rows.end : rows.begin, first_column = new_rows ? 0 : columns.end;
    rows = partition.rows(task), columns = partition.columns(task);
    expect(rows.begin == first_row && columns.begin == first_column, "blocks overlap or leave a gap at ", where);
    expect(rows.size() > 0 && columns.size() > 0 && columns.begin % size.lanes == 0, "a bad block at ", where);
    *std::min_element(loads.begin(), loads.end()) += rows.size() * columns.size();
  }
  expect(rows.end == size.rows && columns.end == size.columns, "the blocks end early at ", where);
  const double share = static_cast<double>(size.rows) * size.columns / threads;
  const int64_t heaviest = *std::max_element(loads.begin(), loads.end());
  // Blocks are whole vectors wide, and a few dozen rows stay together so that their weights are fetched once.
  const int64_t finest_step = size.lanes * std::min<int64_t>(size.rows, 48);
  expect(heaviest <= 1.2 * share + finest_step, "a thread has ", heaviest / share, " times its share at ", where);
}

void test_partition(Seeds) {
  constexpr int64_t kDepth = 4096;
  for (int threads = 1; threads <= 64; ++threads) {
    for (int64_t rows : {1, 2, 8, 33, 128, 512, 2048}) {
      for (int64_t columns : {3072, 4096, 11008, 50257}) {
        for (auto [lanes, panel] : {std::pair{4, 16}, {8, 16}, {16, 64}}) {
          check_partition({rows, columns, kDepth, kDepth, lanes, panel}, threads);
        }
      }
    }
  }
  const auto zeros = [](const Shape& shape) { return Array{Type::int8, shape, std::vector<uint8_t>(shape.count())}; };
  const Call one_row{"QuantMatmulV5", {}, {{zeros({1, 2048})}, {zeros({2048, 4096}), true}}};
  const CompiledChain compiled({one_row}, cpu::kernels_for(cpu::selected_isa()), Edge::back);
  for (int count : {2, 7, 64}) {
    CountingThreads threads(count);
    compiled.run(threads);
    expect(threads.most_tasks() >= static_cast<size_t>(count), "one row makes ", threads.most_tasks(), " tasks for ",
           count, " threads");
  }
}

}  // namespace
}  // namespace oea::test

int main(int count, char** arguments) {
  using namespace oea::test;
  const std::map<std::string, void (*)(Seeds)> suites = {{"kernels", test_kernels},
                                                         {"pairing", test_pairing},
                                                         {"concurrency", test_concurrency},
                                                         {"allocation", test_allocation},
                                                         {"partition", test_partition}};
  if (count < 2 || suites.count(arguments[1]) == 0) {
    std::fprintf(stderr, "usage: %s kernels|pairing|concurrency|allocation|partition [ROUNDS [FIRST_SEED]]\n",
                 arguments[0]);
    return 2;
  }
  try {
    suites.at(arguments[1])({count > 2 ? std::stoi(arguments[2]) : 64, count > 3 ? std::stoi(arguments[3]) : 0});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s failed: %s\n", arguments[1], error.what());
    return 1;
  }
  std::printf("%s passed on", arguments[1]);
  for (const std::string& isa : oea::cpu::available_isas()) std::printf(" %s", isa.c_str());
  std::printf("\n");
}
