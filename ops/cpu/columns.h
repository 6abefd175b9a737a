// What a product needs to know of each column of x2, laid out like the panels.
#pragma once

#include "ops/cpu/packed_weight.h"

namespace oea::cpu {

// An array is null where it would change nothing.
struct Columns {
  Columns(const MatmulDescriptor& product, const Plan& plan, const PackedWeight& weight, Inputs inputs,
          const Kernels& kernels, Arena& arena);

  // The inputs that these are made from.
  static constexpr int kSources[] = {QuantMatmul::kX2Scale, QuantMatmul::kYScale, QuantMatmul::kX2Offset,
                                     QuantMatmul::kYOffset, QuantMatmul::kX2ZeroPoint};

  // [batch][panel][column]
  float* scales = nullptr;
  float* between = nullptr;  // A8W4's y_offset, less the part that it restores
  float* out_offsets = nullptr;
  int32_t* zeros = nullptr;  // of the stored codes, without segments

  // [batch][panel][segment][column]
  uint8_t* segment_scales = nullptr;
  Type segment_scale_type = Type::float32;
  int8_t* segment_zeros = nullptr;  // the stored codes' zero point is this + zero_shift
  int32_t zero_shift = 0;
  int32_t* sums = nullptr;        // of code - zero point, without segments
  float* scaled_sums = nullptr;   // the same times the segment's scale: meets the rest of a row's zero point
  float* scaled_rests = nullptr;  // the rest of a zero point times the segment's scale: meets a row's sum

  // In MX with float arithmetic, where the scales of a column lie close together. Each of segment_scales is then the
  // scale before over its own, `scales` has the last, and rows take their own scales into their values.
  bool chained = false;

  // The stored codes' zero point when all columns share it, else 1.
  int32_t shared_zero = 1;

 private:
  struct Source;
  void read_scales(const Source& source);
  void chain_scales(const Source& source);
  void read_zero_points(const Source& source);
  void read_offsets(const Source& source);
};

}  // namespace oea::cpu
