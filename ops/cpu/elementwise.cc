#include "ops/cpu/elementwise.h"

#include <cstring>

#include "ops/cpu/arena.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sink.h"
#include "ops/spec/group.h"

namespace oea::cpu {
namespace {

int64_t width_of(const Shape& shape) { return shape.rank() ? shape[-1] : 1; }

void pour(const Tensor& x, const Sink& sink, int64_t steps, const Kernels& kernels, Threads& threads) {
  const int64_t width = width_of(x.shape), rows = x.shape.count() / width;
  const auto run = [&](Span down, Span across) { sink.pour(x, down, across, kernels); };
  if (rows >= 4 * threads.count()) {
    return parallel_spans(threads, rows, width * (steps + 1) / 2, [&](Span down) { run(down, {0, width}); });
  }
  parallel_spans(threads, ceil_div(width, kMaxPanel), rows * kMaxPanel * (steps + 1) / 2, [&](Span panels) {
    run({0, rows}, {panels.begin * kMaxPanel, std::min(width, panels.end * kMaxPanel)});
  });
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape shape = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) shape[axis] = a[axis] == 1 ? b[axis] : a[axis];
  return shape;
}

// Writes the part of a float tensor under `axis`, repeated to fill `shape`, and returns where that ends.
float* repeat(const float* from, const Shape& own, const Shape& shape, int axis, float* to) {
  const int64_t length = -axis <= own.rank() ? own[axis] : 1;
  if (axis == -1) return length == 1 ? std::fill_n(to, shape[-1], *from) : std::copy_n(from, length, to);
  const int64_t stride = length == 1 ? 0 : Shape(own.end() + axis + 1, own.end()).count();
  for (int64_t i = 0; i < shape[axis]; ++i) to = repeat(from + i * stride, own, shape, axis + 1, to);
  return to;
}

Tensor expanded(const Tensor& tensor, const Shape& shape, Arena& arena) {
  if (tensor.shape.count() == shape.count()) return {tensor.type, shape, tensor.data};
  float* const data = arena.take<float>(shape.count());
  repeat(tensor.as<float>(), tensor.shape, shape, -shape.rank(), data);
  return {Type::float32, shape, data};
}

// Any broadcasting, at the price of a whole tensor for each step.
void run_step_by_step(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels,
                      Threads& threads) {
  Scratch scratch;
  Tensor value = inputs[0];
  const auto apply = [&](const Step* step, Inputs operands) {
    Shape shape = value.shape;
    if (step && step->kind == Step::swiglu) shape[-1] /= 2;
    float* const data = scratch.take<float>(shape.count());
    Sink sink(data, Type::float32, width_of(value.shape));
    if (step) sink.add(*step, operands);
    pour(value, sink, 1, kernels, threads);
    value = {Type::float32, shape, data};
  };
  if (value.type != Type::float32) apply(nullptr, inputs);
  for (const Step& step : op.steps) {
    if (step.kind != Step::add && step.kind != Step::mul && step.kind != Step::div) {
      apply(&step, inputs);
      continue;
    }
    const Shape shape = broadcast(value.shape, inputs[step.operand].shape);
    value = expanded(value, shape, scratch);
    const Tensor operand = expanded(inputs[step.operand], shape, scratch);
    const Step alone{step.kind, 0};
    apply(&alone, {&operand, 1});
  }
  pour(value, Sink(const_cast<void*>(out.data), out.type, width_of(value.shape)), 0, kernels, threads);
}

void run_in_one_pass(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels,
                     Threads& threads) {
  Sink sink(const_cast<void*>(out.data), out.type, width_of(inputs[0].shape));
  for (const Step& step : op.steps) sink.add(step, inputs);
  pour(inputs[0], sink, static_cast<int64_t>(op.steps.size()), kernels, threads);
}

// One pass for each index of the first axis, if that is enough: as for position embeddings beside a batch.
bool run_by_batch(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels, Threads& threads) {
  const int rank = out.shape.rank();
  if (rank < 2 || inputs[0].shape.rank() != rank || inputs[0].shape[0] != out.shape[0]) return false;
  const auto slice = [&](Tensor tensor, int64_t batch) {
    if (tensor.shape.rank() < rank || tensor.shape[0] == 1) return tensor;
    tensor.shape[0] = 1;
    tensor.data = tensor.as<uint8_t>() + batch * tensor.bytes();
    return tensor;
  };
  const auto slice_inputs = [&](int64_t batch, Arena& arena) {
    Tensor* const sliced = arena.take<Tensor>(inputs.size());
    for (int slot = 0; slot < inputs.size(); ++slot) new (sliced + slot) Tensor(slice(inputs[slot], batch));
    return Inputs(sliced, inputs.size());
  };
  Scratch scratch;
  const Inputs first = slice_inputs(0, scratch);
  if (!Sink::takes(op, first, first[0].shape)) return false;
  const auto run_batches = [&](Span batches, Threads& workers) {
    for (int64_t batch = batches.begin; batch < batches.end; ++batch) {
      Scratch own;
      run_in_one_pass(op, slice_inputs(batch, own), slice(out, batch), kernels, workers);
    }
  };
  if (out.shape[0] < threads.count()) {
    run_batches({0, out.shape[0]}, threads);
    return true;
  }
  parallel_spans(threads, out.shape[0], first[0].shape.count(), [&](Span batches) {
    CallerOnly caller;
    run_batches(batches, caller);
  });
  return true;
}

}  // namespace

void run_elementwise(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels,
                     Threads& threads) {
  if (!out.shape.count()) return;
  if (Sink::takes(op, inputs, inputs[0].shape)) return run_in_one_pass(op, inputs, out, kernels, threads);
  if (!run_by_batch(op, inputs, out, kernels, threads)) run_step_by_step(op, inputs, out, kernels, threads);
}

}  // namespace oea::cpu
