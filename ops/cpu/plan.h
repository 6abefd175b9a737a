// The decisions about a product that follow from its descriptor, and that weights and activations must share.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/spec/quant_matmul.h"

namespace oea::cpu {

struct Plan {
  Plan(const MatmulDescriptor& product, Inputs inputs);

  int64_t k, n;
  bool integers;  // int8 dot products, else float ones

  float row_factor;  // FP4 runs doubled on integers; this undoes it
  bool row_zeros;    // whether activations have a zero point once they are made signed

  // A segment is a stretch of k that is summed exactly, and then scaled and added in float: a group, or a part of a
  // group or of k that would overflow int32. Each is padded to whole steps.
  bool segmented;
  int64_t segment_length, segments, segments_per_group;
  bool scales_meet;  // both operands' scales apply to each segment even if they do not vary

  int64_t group_of(int64_t segment) const { return segment / segments_per_group; }
  int64_t length_of(int64_t segment) const { return std::min(segment_length, k - segment * segment_length); }
  int64_t segment_steps() const { return ceil_div(segment_length, kStep); }
  int64_t steps_of(int64_t segment) const { return std::max<int64_t>(ceil_div(length_of(segment), kStep), 1); }
  int64_t steps() const { return (segments - 1) * segment_steps() + steps_of(segments - 1); }
  bool scales_segments(const MatmulOperand& operand) const {
    return segmented && operand.scale && (operand.scale.grouped() || scales_meet);
  }
};

// What centres an unsigned format on zero.
inline int centre_of(Type format) { return format == Type::uint8 ? 128 : format == Type::uint4 ? 8 : 0; }

// A zero point as a whole part within its format's range, which integer arithmetic subtracts, and a rest for float
// arithmetic.
struct ZeroPoint {
  ZeroPoint(double value, Type format);

  int32_t whole;
  float rest;
};

}  // namespace oea::cpu
