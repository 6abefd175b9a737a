// Loops over the host's threads.
#pragma once

#include <atomic>
#include <exception>

#include "ops/cpu/partition.h"
#include "ops/spec/program.h"

namespace oea::cpu {

// Calls task(index) for each index. The first exception is thrown again on the caller.
template <class Task>
void parallel_for(Threads& threads, int64_t tasks, const Task& task) {
  if (tasks <= 1 || threads.count() <= 1) {
    for (int64_t index = 0; index < tasks; ++index) task(index);
    return;
  }
  struct Context {
    const Task& task;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } context{task};
  const auto run = [](void* shared, size_t index) {
    Context& context = *static_cast<Context*>(shared);
    try {
      context.task(static_cast<int64_t>(index));
    } catch (...) {
      if (!context.failed.exchange(true)) context.error = std::current_exception();
    }
  };
  threads.run(static_cast<size_t>(tasks), run, &context);
  if (context.error) std::rethrow_exception(context.error);
}

// Calls task(Span) for even shares of `items`, each of which costs a pass over `elements` values.
template <class Task>
void parallel_spans(Threads& threads, int64_t items, int64_t elements, const Task& task) {
  const int64_t parts = pass_tasks(items, elements, threads.count());
  parallel_for(threads, parts, [&](int64_t part) { task(share(items, parts, part)); });
}

}  // namespace oea::cpu
