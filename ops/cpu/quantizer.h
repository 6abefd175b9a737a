// DynamicQuantV3, a row at a time, so that a product can pack each row while it is in L1.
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

  // One task's memory.
  struct Buffers {
    float *values, *lowest, *highest;
  };
  Buffers take_buffers(Arena& arena) const;

  // Writes a row's codes, one to a byte, and its own scales and offsets.
  void encode_row(int64_t row, const Buffers& buffers, uint8_t* codes) const;

  // Measures, and writes all of y.
  void write_all(void* y, Threads& threads);

 private:
  bool spans_rows() const { return op_.mode == QuantMode::pertensor || op_.mode == QuantMode::perchannel; }
  const float* values_of(int64_t row, Span columns, float* buffer) const;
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
