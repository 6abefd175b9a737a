#include "ops/cpu/sink.h"

#include <cstring>

#include "ops/cpu/prefetch.h"
#include "ops/cpu/streaming.h"

namespace oea::cpu {
namespace {

bool is_arithmetic(Step::Kind kind) { return kind == Step::add || kind == Step::mul || kind == Step::div; }
bool is_affine(Step::Kind kind) { return kind == Step::quantize || kind == Step::dequantize; }

// A tensor as a step reads it, beside values in rows of `width`.
Operand operand_of(const Tensor& tensor, int64_t width) {
  const int64_t count = tensor.shape.count();
  return {tensor.data, tensor.type, count > width ? width : 0, count == 1};
}

bool same_zero_points(const Operand& a, const Operand& b, int64_t width) {
  return a.type == b.type && a.scalar == b.scalar &&
         (a.data == b.data || !std::memcmp(a.data, b.data, a.scalar ? 1 : width));
}

}  // namespace

BoundStep* append_step(BoundStep* begin, BoundStep* end, const BoundStep& step, int64_t width) {
  *end = step;
  if (step.kind == Step::dequantize && end != begin && end[-1].kind == Step::quantize &&
      same_zero_points(end[-1].second, step.second, width)) {
    end[-1].centred = true;
    end->kind = Step::mul;
  }
  return end + 1;
}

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
  BoundStep bound{step.kind, {}, {}};
  halved_ |= step.kind == Step::swiglu;
  if (step.kind == Step::lookup) bound.first = {operands[step.operand].data, Type::float32, 0, true};
  if (is_arithmetic(step.kind) || is_affine(step.kind))
    bound.first = operand_of(operands[step.operand], width_ >> halved_);
  if (is_affine(step.kind)) bound.second = operand_of(operands[step.operand + 1], width_ >> halved_);
  append_step(steps_, steps_ + count_++, bound, width_ >> halved_);
}

void Sink::stream_if_large(int64_t rows) {
  const bool whole_lines = reinterpret_cast<uintptr_t>(out_) % 64 == 0 && width_ % 16 == 0;
  streams_ = out_type_ == Type::float32 && !halved_ && whole_lines && rows * width_ * out_bytes_ >= kLeastStreamedBytes;
}

void Sink::pour(const Tensor& x, Span rows, Span columns, const Kernels& kernels) const {
  const uint8_t* const from =
      x.as<uint8_t>() + (rows.begin * width_ + columns.begin) * (x.type == Type::float32 ? 4 : 1);
  Pass pass{rows.size(), columns.size(), from, x.type, width_, nullptr, Type::none, 0};
  receive(pass, rows.begin, columns.begin);
  kernels.run_pass(pass);
}

void Sink::prefetch_columns(int64_t column, int64_t columns) const {
  for (int i = 0, halved = 0; i < count_; halved |= steps_[i++].kind == Step::swiglu) {
    for (const Operand* operand : {&steps_[i].first, &steps_[i].second}) {
      if (!operand->data || operand->scalar || operand->row_stride) continue;
      const int64_t bytes = operand->type == Type::float32 ? 4 : 1;
      prefetch_for_reading(static_cast<const char*>(operand->data) + (column >> halved) * bytes,
                           (columns >> halved) * bytes);
    }
  }
}

void Sink::prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  for (int64_t r = row; !streams_ && r < row + rows; ++r)
    prefetch_for_writing(out_at(r, column), (columns >> halved_) * out_bytes_);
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
