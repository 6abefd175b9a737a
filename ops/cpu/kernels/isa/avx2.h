// Primitives for AVX2 with FMA and F16C, and with AVX-VNNI unless OEA_NO_BYTE_DOT is set.
#pragma once

#include <immintrin.h>

#include "ops/cpu/kernels/isa/partial.h"

namespace oea::cpu {
namespace {

constexpr int kTileVectors = 2;
constexpr int kRegisters = 16;
constexpr bool kSignedWeights = false;

OEA_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
OEA_INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
OEA_INLINE Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
OEA_INLINE Ints nearest_int(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }

OEA_INLINE void store_streaming(float* to, Floats x) { _mm256_stream_ps(to, x); }

OEA_INLINE Ints widen_signed(LaneBytes x) { return (Ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)x)); }
OEA_INLINE Words widen_unsigned(LaneBytes x) { return (Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)x)); }
OEA_INLINE Words widen_unsigned(LaneHalves x) { return (Words)_mm256_cvtepu16_epi32((__m128i)x); }
OEA_INLINE LaneBytes low_bytes(Ints x) {
  const __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  return (LaneBytes)_mm_cvtsi128_si64(
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}
OEA_INLINE Floats from_float16(LaneHalves x) { return _mm256_cvtph_ps((__m128i)x); }
OEA_INLINE LaneHalves to_float16(Floats x) { return (LaneHalves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

OEA_INLINE Bytes look_up_nibbles(const uint8_t* table, Bytes index) {
  const __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return (Bytes)_mm256_shuffle_epi8(entries, (__m256i)index);
}
OEA_INLINE Floats look_up(const float* table, Words index) {
  return _mm256_i32gather_ps(table, (__m256i)(index & 255), 4);
}

#ifdef OEA_NO_BYTE_DOT
// Assembly keeps the compiler from reordering the additions into chains that spill.
OEA_INLINE Ints dot_shorts(Ints sum, Words weights, Words activations) {
  Ints product;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(weights), "x"(activations));
  return sum;
}

// vpmaddubsw saturates unless the weights are at most 128.
OEA_INLINE Ints dot_bytes(Ints sum, Words weights, Words activations) {
  Ints product;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
               : "+x"(sum), "=&x"(product)
               : "x"(weights), "x"(activations), "xm"(_mm256_set1_epi16(1)));
  return sum;
}
// Leaves pairs of 16-bit sums, which have room for eight such products of weights below 16.
OEA_INLINE Ints dot_nibbles(Ints pairs, Words weights, Words activations) {
  Ints product;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+x"(pairs), "=&x"(product)
               : "x"(weights), "x"(activations));
  return pairs;
}
#else
OEA_INLINE Ints dot_bytes(Ints sum, Words weights, Words activations) {
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(activations));
  return sum;
}
#endif

}  // namespace
}  // namespace oea::cpu
