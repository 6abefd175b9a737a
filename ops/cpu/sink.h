// Where blocks of float32 values go: through Elementwise's steps, if any, into an output of any type.
#pragma once

#include "ops/cpu/kernels.h"

namespace oea::cpu {

// A tensor as a step reads it, beside values in rows of `width`.
Operand operand_of(const Tensor& tensor, int64_t width);

class Sink {
 public:
  // For values in rows of `width`.
  Sink(const Kernels& kernels, void* out, Type out_type, int64_t width);

  // Whether each operand is one value, one row or the whole of a tensor shaped like the values.
  static bool takes(const Elementwise& op, Inputs operands, const Shape& values);
  void add(const Step& step, Inputs operands);

  // Where values can be written at once, or null if they must go through write().
  float* direct(int64_t row, int64_t column) const {
    return count_ == 0 && out_bytes_ == 4 ? static_cast<float*>(out_) + row * out_width_ + column : nullptr;
  }
  int64_t out_width() const { return out_width_; }

  // Takes block.from, whose first value is at (row, column), and may overwrite block.to.
  void write(Block block, int64_t row, int64_t column) const;

  // Asks for the memory that writing these values will touch.
  void prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const;

 private:
  struct Bound {
    Step::Kind kind;
    Operand first, second;
  };

  const Kernels& kernels_;
  void* out_;
  Type out_type_;
  int out_bytes_;
  int64_t width_, out_width_;
  Bound steps_[kMaxSteps];
  int count_ = 0;
};

}  // namespace oea::cpu
