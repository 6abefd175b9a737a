#include "python/binding/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace oea::binding {
namespace {

struct Job {
  size_t tasks;
  void (*task)(void* context, size_t index);
  void* context;
  std::atomic<size_t> next{0};

  void drain() {
    for (size_t index; (index = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) task(context, index);
  }
};

// The passes of one call follow each other faster than a sleeping thread wakes.
template <class Condition>
void spin_briefly(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

class Pool {
 public:
  void run(Job& job, int helpers) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return job.drain();
    offer(job, helpers);
    job.drain();
    withdraw();
  }

 private:
  void offer(Job& job, int helpers) {
    try {
      for (; workers_ < helpers; ++workers_) std::thread([this] { work(); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist do the same work.
    }
    {
      const std::lock_guard lock(mutex_);
      job_ = &job;
      seats_ = helpers;
    }
    for (int helper = 0; helper < helpers; ++helper) offered_.notify_one();
  }

  void withdraw() {
    {
      const std::lock_guard lock(mutex_);
      seats_ = 0;
    }
    const auto all_left = [this] { return seated_ == 0; };
    spin_briefly(all_left);
    std::unique_lock lock(mutex_);
    left_.wait(lock, all_left);
  }

  [[noreturn]] void work() {
    const auto has_seat = [this] { return seats_ > 0; };
    for (;;) {
      spin_briefly(has_seat);
      std::unique_lock lock(mutex_);
      offered_.wait(lock, has_seat);
      --seats_;
      ++seated_;
      Job& job = *job_;
      lock.unlock();
      job.drain();
      lock.lock();
      seats_ = 0;  // no task is left for anybody
      if (--seated_ == 0) left_.notify_one();
    }
  }

  std::mutex turn_;  // held by the caller that has the workers
  int workers_ = 0;

  std::mutex mutex_;  // guards changes to what follows
  std::condition_variable offered_, left_;
  Job* job_ = nullptr;
  std::atomic<int> seats_{0}, seated_{0};
};

// Never destroyed, as its workers outlive main. A forked child has none of them, and starts over in the same place.
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool) Pool; });
  return new Pool;
}();

}  // namespace

void PooledThreads::run(size_t tasks, void (*task)(void* context, size_t index), void* context) {
  Job job{tasks, task, context};
  const int threads = static_cast<int>(std::min<size_t>(count_, tasks));
  threads > 1 ? pool->run(job, threads - 1) : job.drain();
}

int usable_processors() {
  cpu_set_t allowed;
  const int count =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return std::clamp(count, 1, PooledThreads::kMaxCount);
}

}  // namespace oea::binding
