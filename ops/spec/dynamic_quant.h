// DynamicQuantV3: its attributes, and the descriptor that a call resolves to.
#pragma once

#include "ops/spec/tensor.h"

namespace oea {

enum class QuantMode { pertoken, pertensor, perchannel, pergroup };

// How a group's largest magnitude becomes a power of two.
enum class ScaleRounding { floor, ceil, even };

struct DynamicQuant {
  enum Input { kX, kSmoothScales, kGroupIndex };
  enum Output { kY, kScale, kOffset };

  Type dst_type = Type::int8;  // as written: int32 and hifloat8 name carriers
  bool symmetric = true;
  QuantMode mode = QuantMode::pertoken;
  int64_t group_size = 0;
  Type scale_type = Type::float32;  // or float8_e8m0fnu, carried as uint8
  ScaleRounding scale_rounding = ScaleRounding::floor;
  float amax_floor = 0;
  int64_t hadamard_size = 0;
};

struct QuantDescriptor {
  Type format = Type::none;  // of one code: int4 for dst_type int32
  int64_t rows = 0, k = 0;   // x, flattened
  int64_t experts = 0;       // 0 without group_index
  Tensor y, scale, offset;   // types and shapes only
};

// Also checks the values of group_index when it has data.
QuantDescriptor resolve(const DynamicQuant& op, Inputs inputs);

}  // namespace oea
