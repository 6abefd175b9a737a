// From the range of some values to their scale and offset.
#pragma once

#include "ops/spec/dynamic_quant.h"

namespace oea::cpu {

// A symmetric call gives the largest magnitudes as `highest`, and neither `lowest` nor `offsets`.
// `scales` may be `highest`, and `offsets` may be `lowest`.
void find_parameters(const DynamicQuant& op, Type format, const float* lowest, const float* highest, int64_t count,
                     float* scales, float* offsets);

// The codes of scales that are E8M0 values.
void store_e8m0(const float* scales, int64_t count, uint8_t* codes);

}  // namespace oea::cpu
