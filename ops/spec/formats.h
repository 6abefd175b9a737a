// Scalar codecs of the number formats. Hot loops have vector forms in ops/cpu.
#pragma once

#include "ops/spec/tensor.h"

namespace oea {

bool is_integer(Type type);

// The value of each code of an 8-bit or 4-bit format: 256 floats, a 4-bit format's sixteen repeated.
const float* code_values(Type format);

// Element `index` of a dense array. A 64-bit element is a packed scale and gives its 19-bit float.
float element_value(Type type, const void* data, int64_t index);

// The 9-bit output offset inside a packed scale.
int packed_offset(uint64_t scale);

// The nearest code of float16, bfloat16 or float8_e4m3fn, ties to even. Only the last saturates.
uint16_t nearest_code(Type format, float value);

}  // namespace oea
