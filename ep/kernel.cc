#include "ep/kernel.h"

#include "ep/tensors.h"

namespace oea::ep {
namespace {

class ContextFrame final : public Frame {
 public:
  ContextFrame(OrtKernelContext* context, const std::vector<int>& positions)
      : context_(context), positions_(positions) {}

  Tensor input(int value) override {
    const auto* given = get<const OrtValue*>(api().KernelContext_GetInput, context_, position(value));
    if (!given) throw std::runtime_error("ONNX Runtime did not pass an input of the node");
    return tensor_of(given);
  }

  // The type was checked against the model's when the group was built.
  void* output(int value, Type, const Shape& shape) override {
    auto* made = get<OrtValue*>(api().KernelContext_GetOutput, context_, position(value), shape.begin(),
                                static_cast<size_t>(shape.rank()));
    return get<void*>(api().GetTensorMutableData, made);
  }

 private:
  size_t position(int value) const { return static_cast<size_t>(positions_[value]); }

  OrtKernelContext* context_;
  const std::vector<int>& positions_;
};

class SessionThreads final : public Threads {
 public:
  SessionThreads(const OrtKernelContext* context, int count) : context_(context), count_(count) {}

  int count() const override { return count_; }

  void run(size_t tasks, void (*task)(void*, size_t), void* state) override {
    if (tasks == 1) return task(state, 0);
    check(api().KernelContext_ParallelFor(context_, task, tasks, /*num_batch=*/0, state));
  }

 private:
  const OrtKernelContext* context_;
  int count_;
};

}  // namespace

OrtStatus* Kernel::run(OrtKernelContext* context) const noexcept {
  return guarded([&] {
    ContextFrame frame(context, positions_);
    SessionThreads threads(context, threads_);
    program_->run(frame, threads);
  });
}

}  // namespace oea::ep
