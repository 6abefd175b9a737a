#include "ops/cpu/sink.h"

#include "ops/cpu/prefetch.h"

namespace oea::cpu {
namespace {

bool is_arithmetic(Step::Kind kind) { return kind == Step::add || kind == Step::mul || kind == Step::div; }
bool is_affine(Step::Kind kind) { return kind == Step::quantize || kind == Step::dequantize; }

// A tensor as a step reads it, beside values in rows of `width`.
Operand operand_of(const Tensor& tensor, int64_t width) {
  const int64_t count = tensor.shape.count();
  return {tensor.data, tensor.type, count > width ? width : 0, count == 1};
}

}  // namespace

Sink::Sink(void* out, Type out_type, int64_t width)
    : out_(static_cast<char*>(out)), out_type_(out_type), out_bytes_(bit_width(out_type) / 8), width_(width) {}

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
  BoundStep& bound = steps_[count_++] = {step.kind, {}, {}};
  halved_ |= step.kind == Step::swiglu;
  if (step.kind == Step::lookup) bound.first = {operands[step.operand].data, Type::float32, 0, true};
  if (is_arithmetic(step.kind) || is_affine(step.kind))
    bound.first = operand_of(operands[step.operand], width_ >> halved_);
  if (is_affine(step.kind)) bound.second = operand_of(operands[step.operand + 1], width_ >> halved_);
}

void Sink::prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  for (int64_t r = row; r < row + rows; ++r) prefetch_for_writing(out_at(r, column), (columns >> halved_) * out_bytes_);
  for (int i = 0; i < count_; ++i) {
    const int64_t stride = steps_[i].first.row_stride;
    const bool halved = stride != width_;
    for (int64_t r = row; stride && r < row + rows; ++r) {
      const float* values = static_cast<const float*>(steps_[i].first.data) + r * stride + (column >> halved);
      prefetch_for_reading(values, (columns >> halved) * sizeof(float));
    }
  }
}

}  // namespace oea::cpu
