// Primitives written lane by lane, for which 128-bit instruction sets have nothing better.
#pragma once

#include "ops/cpu/kernels/isa/partial.h"

namespace oea::cpu {
namespace {

OEA_INLINE Ints widen_signed(LaneBytes x) { return (Ints)(__builtin_convertvector(x, Words) << 24) >> 24; }
OEA_INLINE Words widen_unsigned(LaneBytes x) { return __builtin_convertvector(x, Words); }
OEA_INLINE Words widen_unsigned(LaneHalves x) { return __builtin_convertvector(x, Words); }
OEA_INLINE LaneBytes low_bytes(Ints x) { return __builtin_convertvector(x, LaneBytes); }

OEA_INLINE Floats look_up(const float* table, Words index) {
  index &= 255;
  return Floats{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

OEA_INLINE void store_streaming(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

}  // namespace
}  // namespace oea::cpu
