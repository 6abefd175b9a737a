// Where rectangles of values go: through Elementwise's steps, if any, into an output of any type.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/cpu/partition.h"

namespace oea::cpu {

// Appends a step for rows of `width`, sparing it what would only undo the step before. Returns the new end.
BoundStep* append_step(BoundStep* begin, BoundStep* end, const BoundStep& step, int64_t width);

class Sink {
 public:
  // For values in rows of `width`.
  Sink(void* out, Type out_type, int64_t width);

  // Whether each operand is one value, one row or the whole of a tensor shaped like the values.
  static bool takes(const Elementwise& op, Inputs operands, const Shape& values);
  void add(const Step& step, Inputs operands);

  // After the steps are added. Passes then go past the cache if the output has so many rows that this pays.
  void stream_if_large(int64_t rows);
  bool streams() const { return streams_; }

  // Directs a pass whose first value is at (row, column) here.
  void receive(Pass& pass, int64_t row, int64_t column) const {
    pass.to = out_at(row, column);
    pass.to_type = out_type_;
    pass.to_stride = width_ >> halved_;
    pass.streams = streams_;
    pass.steps = steps_;
    pass.step_count = count_;
    pass.row = row, pass.column = column;
  }

  // Runs such a pass over a part of x.
  void pour(const Tensor& x, Span rows, Span columns, const Kernels& kernels) const;

  // These ask for the memory that such a pass will touch: what all rows share, and the rest.
  void prefetch_columns(int64_t column, int64_t columns) const;
  void prefetch(int64_t row, int64_t rows, int64_t column, int64_t columns) const;

 private:
  char* out_at(int64_t row, int64_t column) const { return out_ + ((row * width_ + column) >> halved_) * out_bytes_; }

  char* out_;
  Type out_type_;
  int out_bytes_;
  int64_t width_;
  bool halved_ = false, streams_ = false;
  BoundStep steps_[kMaxSteps];
  int count_ = 0;
};

}  // namespace oea::cpu
