// DynamicQuantV3, a few rows at a time, so that a product can pack them while they are in L1.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/normalizer.h"

namespace oea::cpu {

class Quantizer {
 public:
  // With a normalizer, x is its output and is written on the way.
  Quantizer(const DynamicQuant& op, const QuantDescriptor& call, Inputs inputs, void* scale, float* offset,
            const Normalizer* normalizer, const Kernels& kernels);

  // Finds the parameters that span rows. It comes before any row is encoded.
  void measure(Threads& threads);

  // Rows that are encoded together: each one's long chain of range, scale and division then hides behind the next.
  static int64_t rows_together(int64_t k) { return std::clamp<int64_t>(4096 / std::max<int64_t>(k, 1), 1, 32); }

  // One task's memory.
  struct Buffers {
    float *values, *factors, *lowest, *highest;
  };
  Buffers take_buffers(Arena& arena) const;

  // Writes the codes of up to rows_together() rows, one to a byte, and their own scales and offsets.
  void encode(Span rows, const Buffers& buffers, uint8_t* codes) const;

  // Measures, and writes all of y.
  void write_all(void* y, Threads& threads);

 private:
  bool spans_rows() const { return op_.mode == QuantMode::pertensor || op_.mode == QuantMode::perchannel; }
  const float* values_of(Span rows, Span columns, const Buffers& buffers) const;
  const float* factors_of(int64_t row, Span columns, float* buffer) const;
  void measure_tensor(Threads& threads);
  void measure_channels(Threads& threads);
  void write_empty_parameters();

  const DynamicQuant& op_;
  const QuantDescriptor& call_;
  Inputs inputs_;
  void* scale_;
  float* offset_;
  const Normalizer* normalizer_;
  const Kernels& kernels_;
  int64_t group_, groups_;  // along a row
  int64_t channel_rows_;    // that share their parameters in perchannel
  int element_bytes_;
};

}  // namespace oea::cpu
