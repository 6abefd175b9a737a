// Primitives for any processor, in the compiler's generic vectors.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ops/cpu/kernels/isa/lanewise.h"

namespace oea::cpu {
namespace {

constexpr int kTileVectors = 2;
constexpr int kRegisters = 16;
constexpr bool kSignedWeights = false;

OEA_INLINE Floats fused(Floats a, Floats b, Floats c) { return a * b + c; }
OEA_INLINE Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
OEA_INLINE Floats greater(Floats a, Floats b) { return a > b ? a : b; }

// For magnitudes below 2^22. NaN gives 0.
OEA_INLINE Ints nearest_int(Floats x) { return ((Ints)(x + 0x1.8p23f) - 0x4b400000) & (x == x); }

OEA_INLINE Floats from_float16(LaneHalves x) {
  const Words wide = widen_unsigned(x), magnitude = wide & 0x7fff, shifted = magnitude << 13;
  const Words subnormal = (Words)(__builtin_convertvector((Ints)magnitude, Floats) * 0x1p-24f);
  const Words large = magnitude >= 0x7c00 ? shifted | 0x7f800000 : shifted + (112 << 23);
  return (Floats)((magnitude < 0x400 ? subnormal : large) | (wide & 0x8000) << 16);
}

OEA_INLINE LaneHalves to_float16(Floats x) {
  const Words magnitude = (Words)x & 0x7fffffff;
  const Words subnormal = (Words)((Floats)magnitude + 0.5f) - 0x3f000000;
  const Words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Words special = 0x7c00 | ((Words)(magnitude > 0x7f800000) & 0x200);
  const Words code = magnitude < 113 << 23 ? subnormal : magnitude < 143 << 23 ? normal : special;
  return __builtin_convertvector(code | ((Words)x >> 16 & 0x8000), LaneHalves);
}

OEA_INLINE Bytes look_up_nibbles(const uint8_t* table, Bytes index) {
  const auto word = [=](uint32_t codes) OEA_LAMBDA {
    return table[codes & 15] | table[codes >> 8 & 15] << 8 | table[codes >> 16 & 15] << 16 |
           uint32_t{table[codes >> 24]} << 24;
  };
  const Words codes = (Words)index;
  return (Bytes)Words{word(codes[0]), word(codes[1]), word(codes[2]), word(codes[3])};
}

OEA_INLINE Ints dot_shorts(Ints sum, Words weights, Words activations) {
#ifdef __SSE2__
  const Words products = (Words)_mm_madd_epi16((__m128i)weights, (__m128i)activations);
#else
  const Ints pairs = (Ints)((Shorts)weights * (Shorts)activations);  // a byte times a signed byte fits 16 bits
  const Words products = (Words)(((Ints)((Words)pairs << 16) >> 16) + (pairs >> 16));
#endif
  return (Ints)((Words)sum + products);
}

}  // namespace
}  // namespace oea::cpu
