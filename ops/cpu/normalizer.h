// Normalize, a few rows at a time, so that a quantizer can take them while they are in L1.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/cpu/parallel.h"

namespace oea::cpu {

class Normalizer {
 public:
  Normalizer(const Normalize& op, Inputs inputs, float* y, const Kernels& kernels)
      : op_(op), inputs_(inputs), width_(inputs[Normalize::kX].shape[-1]), y_(y), kernels_(kernels) {}

  void write(Span rows) const {
    const int64_t start = rows.begin * width_;
    kernels_.normalize({inputs_[Normalize::kX].as<float>() + start, rows.size(), width_,
                        inputs_[Normalize::kScale].as<float>(), inputs_[Normalize::kBias].as<float>(), op_.rms,
                        op_.epsilon, y_ + start});
  }

  void write_all(Threads& threads) const {
    if (!width_) return;
    parallel_spans(threads, inputs_[Normalize::kX].shape.count() / width_, width_, [&](Span rows) { write(rows); });
  }

 private:
  Normalize op_;
  Inputs inputs_;
  int64_t width_;
  float* y_;
  const Kernels& kernels_;
};

}  // namespace oea::cpu
