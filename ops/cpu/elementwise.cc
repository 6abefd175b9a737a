#include "ops/cpu/elementwise.h"

#include <cstring>

#include "ops/cpu/arena.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sink.h"

namespace oea::cpu {
namespace {

constexpr int64_t kBlockElements = 2048;

int64_t width_of(const Shape& shape) { return shape.rank() ? shape[-1] : 1; }

void pour(const Tensor& x, const Sink& sink, int64_t steps, const Kernels& kernels, Threads& threads) {
  const int64_t width = width_of(x.shape), rows = x.shape.count() / width;
  const int64_t block_columns = std::min(width, kBlockElements), block_rows = kBlockElements / block_columns;
  const int64_t across = ceil_div(width, block_columns);
  parallel_spans(threads, ceil_div(rows, block_rows) * across, kBlockElements * (steps + 1) / 2, [&](Span blocks) {
    alignas(64) float work[kBlockElements];
    for (int64_t i = blocks.begin; i < blocks.end; ++i) {
      const int64_t row = i / across * block_rows, column = i % across * block_columns, start = row * width + column;
      Block block{std::min(block_rows, rows - row),
                  std::min(block_columns, width - column),
                  work,
                  block_columns,
                  work,
                  block_columns};
      if (x.type == Type::float32) {
        block.from = x.as<float>() + start;
      } else {
        kernels.widen(x.type, x.as<uint8_t>() + start, block.rows * block.columns, nullptr, work);
      }
      sink.write(block, row, column);
    }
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
    Sink sink(kernels, data, Type::float32, width_of(value.shape));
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
  pour(value, Sink(kernels, const_cast<void*>(out.data), out.type, width_of(value.shape)), 0, kernels, threads);
}

}  // namespace

void run_elementwise(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels,
                     Threads& threads) {
  if (!out.shape.count()) return;
  const Tensor& x = inputs[0];
  if (!Sink::takes(op, inputs, x.shape)) return run_step_by_step(op, inputs, out, kernels, threads);
  Sink sink(kernels, const_cast<void*>(out.data), out.type, width_of(x.shape));
  for (const Step& step : op.steps) sink.add(step, inputs);
  pour(x, sink, static_cast<int64_t>(op.steps.size()), kernels, threads);
}

}  // namespace oea::cpu
