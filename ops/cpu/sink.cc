#include "ops/cpu/sink.h"

#include "ops/cpu/prefetch.h"

namespace oea::cpu {
namespace {

bool is_arithmetic(Step::Kind kind) { return kind == Step::add || kind == Step::mul || kind == Step::div; }
bool is_affine(Step::Kind kind) { return kind == Step::quantize || kind == Step::dequantize; }

Operand moved(Operand operand, int64_t row, int64_t column) {
  if (operand.data && !operand.scalar) {
    const int64_t bytes = operand.type == Type::float32 ? 4 : 1;
    operand.data = static_cast<const uint8_t*>(operand.data) + (row * operand.row_stride + column) * bytes;
  }
  return operand;
}

}  // namespace

Operand operand_of(const Tensor& tensor, int64_t width) {
  const int64_t count = tensor.shape.count();
  return {tensor.data, tensor.type, count > width ? width : 0, count == 1};
}

Sink::Sink(const Kernels& kernels, void* out, Type out_type, int64_t width)
    : kernels_(kernels),
      out_(out),
      out_type_(out_type),
      out_bytes_(bit_width(out_type) / 8),
      width_(width),
      out_width_(width) {}

bool Sink::takes(const Elementwise& op, Inputs operands, const Shape& values) {
  const auto significant = [](const Shape& shape) {
    return Shape(std::find_if(shape.begin(), shape.end(), [](int64_t dim) { return dim != 1; }), shape.end());
  };
  Shape shape = values;
  bool halved = false;
  for (const Step& step : op.steps) {
    if (step.kind == Step::swiglu) {
      if (halved) return false;
      halved = true;
      shape[-1] /= 2;
    } else if (is_arithmetic(step.kind)) {
      const Shape operand = significant(operands[step.operand].shape);
      const bool one_row = operand.rank() == 1 && shape.rank() > 0 && operand[0] == shape[-1];
      if (operand.rank() > 0 && !one_row && operand != significant(shape)) return false;
    }
  }
  return true;
}

void Sink::add(const Step& step, Inputs operands) {
  Bound& bound = steps_[count_++] = {step.kind, {}, {}};
  if (step.kind == Step::swiglu) out_width_ /= 2;
  if (step.kind == Step::lookup) bound.first = {operands[step.operand].data, Type::float32, 0, true};
  if (is_arithmetic(step.kind) || is_affine(step.kind)) bound.first = operand_of(operands[step.operand], out_width_);
  if (is_affine(step.kind)) bound.second = operand_of(operands[step.operand + 1], out_width_);
}

void Sink::write(Block block, int64_t row, int64_t column) const {
  const int64_t out_column = out_width_ == width_ ? column : column / 2;
  uint8_t* const out = static_cast<uint8_t*>(out_) + (row * out_width_ + out_column) * out_bytes_;
  const auto to_output = [&] { block.to = reinterpret_cast<float*>(out), block.to_stride = out_width_; };
  for (int i = 0; i < count_; ++i) {
    const Bound& step = steps_[i];
    if (i + 1 == count_ && out_bytes_ == 4) to_output();
    kernels_.step(step.kind, block, moved(step.first, row, column), moved(step.second, row, column));
    block.from = block.to, block.from_stride = block.to_stride;
    if (step.kind == Step::swiglu) block.columns /= 2, column /= 2;
  }
  if (out_bytes_ < 4) {
    for (int64_t r = 0; r < block.rows; ++r) {
      kernels_.narrow(out_type_, block.from + r * block.from_stride, block.columns, out + r * out_width_ * out_bytes_);
    }
  } else if (count_ == 0) {
    to_output();
    kernels_.copy(block);
  }
}

void Sink::prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  const auto each_row = [&](auto* data, int64_t width, int64_t bytes, auto fetch) {
    const int halved = width != width_;
    for (int64_t r = row; r < row + rows; ++r)
      fetch(data + (r * width + (column >> halved)) * bytes, (columns >> halved) * bytes);
  };
  each_row(static_cast<char*>(out_), out_width_, out_bytes_, prefetch_for_writing);
  for (int i = 0; i < count_; ++i) {
    const Operand& operand = steps_[i].first;
    if (operand.row_stride)
      each_row(static_cast<const char*>(operand.data), operand.row_stride, 4, prefetch_for_reading);
  }
}

}  // namespace oea::cpu
