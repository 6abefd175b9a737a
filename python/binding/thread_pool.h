// Threads for hosts that bring none of their own.
#pragma once

#include "ops/spec/program.h"

namespace oea::binding {

// A share of the process's pool, whose workers start on first use and again after a fork. While one caller has
// the workers, another runs its tasks alone.
class PooledThreads final : public Threads {
 public:
  static constexpr int kMaxCount = 256;

  explicit PooledThreads(int count) : count_(count) {}
  int count() const override { return count_; }
  void run(size_t tasks, void (*task)(void* context, size_t index), void* context) override;

 private:
  int count_;
};

// The processors that this process may run on.
int usable_processors();

}  // namespace oea::binding
