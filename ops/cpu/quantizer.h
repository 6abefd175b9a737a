// DynamicQuantV3, a few rows at a time, so that a product can pack them while they are in L1.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/prologue.h"

namespace oea::cpu {

class Quantizer {
 public:
  // A prologue writes x on the way.
  Quantizer(const DynamicQuant& op, const QuantDescriptor& call, Inputs inputs, void* scale, float* offset,
            const Prologue* prologue, const Kernels& kernels);

  // Finds the parameters that span rows. It comes before any row is encoded.
  void measure(Threads& threads);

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
  const Prologue* prologue_;
  const Kernels& kernels_;
  int64_t group_, groups_;  // along a row
  int64_t channel_rows_;    // that share their parameters in perchannel
  int element_bytes_;
};

}  // namespace oea::cpu
