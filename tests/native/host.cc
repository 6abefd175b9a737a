#include "tests/native/host.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace oea::test {
namespace {

const size_t kPage = sysconf(_SC_PAGESIZE);

}  // namespace

GuardedBuffer::GuardedBuffer(size_t size, Edge edge) : mapped_(round_up(size, kPage) + 2 * kPage) {
  pages_ = static_cast<uint8_t*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (pages_ == MAP_FAILED) throw std::bad_alloc();
  if (size > 0 && mprotect(pages_ + kPage, mapped_ - 2 * kPage, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  data_ = edge == Edge::front ? pages_ + kPage : pages_ + mapped_ - kPage - size;
  std::fill_n(data_, size, edge == Edge::front ? 0xA5 : 0x5A);
}

GuardedBuffer::GuardedBuffer(const Array& array, Edge edge) : GuardedBuffer(array.bytes.size(), edge) {
  std::copy(array.bytes.begin(), array.bytes.end(), data_);
  mprotect(pages_ + kPage, mapped_ - 2 * kPage, PROT_READ);
}

GuardedBuffer::~GuardedBuffer() { munmap(pages_, mapped_); }

void CountingThreads::run(size_t tasks, void (*task)(void*, size_t), void* context) {
  most_tasks_ = std::max(most_tasks_, tasks);
  while (tasks > 0) task(context, --tasks);
}

CompiledChain::CompiledChain(const Chain& chain, const cpu::Kernels& kernels, Edge edge) : edge_(edge) {
  Group group;
  std::vector<std::unique_ptr<GuardedBuffer>> constants;
  const auto add = [&](const Value& value, const Array& fed) {
    group.values.push_back(value);
    fed_.push_back(fed);
    return static_cast<int>(fed_.size()) - 1;
  };
  for (const Call& call : chain) {
    Node node{call.op_type, call.op(), {}, {}};
    for (const Operand& input : call.inputs) {
      const Array& array = input.array;
      if (array.type == Type::none) {
        node.inputs.push_back(kAbsent);
      } else if (input.previous_output >= 0) {
        node.inputs.push_back(group.nodes.back().outputs[input.previous_output]);
      } else if (input.constant) {
        constants.push_back(std::make_unique<GuardedBuffer>(array, edge));
        node.inputs.push_back(add({{array.type, array.shape, constants.back()->data()}, true}, {}));
      } else {
        node.inputs.push_back(add({{array.type, input.declared}}, array));
      }
    }
    std::vector<Tensor> known;
    for (int value : node.inputs) known.push_back(value == kAbsent ? Tensor{} : group.values[value].tensor);
    for (const Tensor& output : infer_outputs(node.op, {known.data(), known.size()})) {
      if (output) node.outputs.push_back(add({output, false, &call == &chain.back()}, {}));
    }
    exported_ = node.outputs;
    group.nodes.push_back(node);
  }
  program_ = cpu::compile(group, kernels);
}

std::vector<Array> CompiledChain::run(Threads& threads) const {
  Run run(*this, edge_);
  run.execute(threads);
  return run.results();
}

CompiledChain::Run::Run(const CompiledChain& compiled, Edge edge) : compiled_(compiled), edge_(edge) {
  for (const Array& array : compiled.fed_) {
    buffers_.push_back(array.type == Type::none ? nullptr : std::make_unique<GuardedBuffer>(array, edge));
    tensors_.push_back({array.type, array.shape, buffers_.back() ? buffers_.back()->data() : nullptr});
  }
}

Tensor CompiledChain::Run::input(int value) {
  if (compiled_.fed_[value].type == Type::none) throw std::logic_error("the program asks for a value that is not fed");
  return tensors_[value];
}

void* CompiledChain::Run::output(int value, Type type, const Shape& shape) {
  if (!buffers_[value]) buffers_[value] = std::make_unique<GuardedBuffer>(Tensor{type, shape}.bytes(), edge_);
  tensors_[value] = {type, shape, buffers_[value]->data()};
  return buffers_[value]->data();
}

std::vector<Array> CompiledChain::Run::results() const {
  std::vector<Array> results;
  for (int value : compiled_.exported_) {
    const Tensor& tensor = tensors_[value];
    if (!tensor) throw std::logic_error("the program never asked for an output");
    results.push_back({tensor.type, tensor.shape, {tensor.as<uint8_t>(), tensor.as<uint8_t>() + tensor.bytes()}});
  }
  return results;
}

}  // namespace oea::test
