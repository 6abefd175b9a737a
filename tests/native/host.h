// A strict host for programs: each tensor touches a page that may not be read or written.
#pragma once

#include <memory>

#include "ops/cpu/compile.h"
#include "tests/native/calls.h"

namespace oea::test {

// A tensor fills no whole pages, so only one of its ends can touch the guard at a time.
enum class Edge { front, back };

class GuardedBuffer {
 public:
  GuardedBuffer(size_t size, Edge edge);
  GuardedBuffer(const Array& array, Edge edge);  // a read-only copy
  GuardedBuffer(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  uint8_t* data() const { return data_; }

 private:
  size_t mapped_;
  uint8_t *pages_, *data_;
};

// Claims to be many threads, and runs their tasks backwards on the caller.
class CountingThreads final : public Threads {
 public:
  explicit CountingThreads(int count) : count_(count) {}
  int count() const override { return count_; }
  void run(size_t tasks, void (*task)(void* context, size_t index), void* context) override;
  size_t most_tasks() const { return most_tasks_; }

 private:
  int count_;
  size_t most_tasks_ = 0;
};

// A chain as one group, of which the last call's results are exported. Its constants are gone once it is compiled.
class CompiledChain {
 public:
  CompiledChain(const Chain& chain, const cpu::Kernels& kernels, Edge edge);

  // The memory of a run, which may be repeated. Outputs start as a pattern that depends on the edge.
  class Run final : public Frame {
   public:
    Run(const CompiledChain& compiled, Edge edge);
    void execute(Threads& threads) { compiled_.program_->run(*this, threads); }
    std::vector<Array> results() const;

    Tensor input(int value) override;
    void* output(int value, Type type, const Shape& shape) override;

   private:
    const CompiledChain& compiled_;
    Edge edge_;
    std::vector<Tensor> tensors_;
    std::vector<std::unique_ptr<GuardedBuffer>> buffers_;
  };

  std::vector<Array> run(Threads& threads) const;

 private:
  Edge edge_;
  std::vector<Array> fed_;  // by value
  std::vector<int> exported_;
  std::unique_ptr<Program> program_;
};

}  // namespace oea::test
