// Primitives for AVX-512 with VNNI, and with BF16 and VBMI where OEA_BF16 is set.
#pragma once

// GCC 12 takes the deliberately undefined operands inside its own intrinsics for a mistake.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "ops/cpu/kernels/types.h"

namespace oea::cpu {
namespace {

constexpr int kTileVectors = 4;
constexpr int kRegisters = 32;
constexpr bool kSignedWeights = false;

OEA_INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
// A NaN in b comes through.
OEA_INLINE Floats lesser(Floats a, Floats b) { return _mm512_min_ps(a, b); }
OEA_INLINE Floats greater(Floats a, Floats b) { return _mm512_max_ps(a, b); }
OEA_INLINE Floats nearest(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }
OEA_INLINE Ints nearest_int(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }

OEA_INLINE Ints widen_signed(LaneBytes x) { return (Ints)_mm512_cvtepi8_epi32((__m128i)x); }
OEA_INLINE Words widen_unsigned(LaneBytes x) { return (Words)_mm512_cvtepu8_epi32((__m128i)x); }
OEA_INLINE Words widen_unsigned(LaneHalves x) { return (Words)_mm512_cvtepu16_epi32((__m256i)x); }
OEA_INLINE LaneBytes low_bytes(Ints x) { return (LaneBytes)_mm512_cvtepi32_epi8((__m512i)x); }
OEA_INLINE Floats from_float16(LaneHalves x) { return _mm512_cvtph_ps((__m256i)x); }
OEA_INLINE LaneHalves to_float16(Floats x) { return (LaneHalves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

OEA_INLINE void store_streaming(float* to, Floats x) { _mm512_stream_ps(to, x); }

OEA_INLINE __mmask64 first_bytes(int64_t bytes) { return _bzhi_u64(~0ull, static_cast<unsigned>(bytes)); }

template <class Vector>
OEA_INLINE Vector load_part(const void* from, int64_t bytes) {
  if constexpr (sizeof(Vector) == 64) return (Vector)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
  if constexpr (sizeof(Vector) == 32) return (Vector)_mm256_maskz_loadu_epi8(first_bytes(bytes), from);
  if constexpr (sizeof(Vector) == 16) return (Vector)_mm_maskz_loadu_epi8(first_bytes(bytes), from);
}

template <class Vector>
OEA_INLINE void store_part(void* to, Vector x, int64_t bytes) {
  if constexpr (sizeof(Vector) == 64) _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)x);
  if constexpr (sizeof(Vector) == 32) _mm256_mask_storeu_epi8(to, first_bytes(bytes), (__m256i)x);
  if constexpr (sizeof(Vector) == 16) _mm_mask_storeu_epi8(to, first_bytes(bytes), (__m128i)x);
}

OEA_INLINE Bytes look_up_nibbles(const uint8_t* table, Bytes index) {
  const __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return (Bytes)_mm512_shuffle_epi8(entries, (__m512i)index);
}

// Eight permutes beat a gather severalfold.
template <int kEntries = 256>
OEA_INLINE Floats look_up(const float* table, Words index) {
  if constexpr (kEntries == 32) {
    return _mm512_permutex2var_ps(_mm512_loadu_ps(table), (__m512i)index, _mm512_loadu_ps(table + 16));
  } else {
    constexpr int kHalf = kEntries / 2;
    const __mmask16 upper = _mm512_test_epi32_mask((__m512i)index, _mm512_set1_epi32(kHalf));
    return _mm512_mask_blend_ps(upper, look_up<kHalf>(table, index), look_up<kHalf>(table + kHalf, index));
  }
}

// Assembly, kept in order, because GCC copies the accumulators around these intrinsics.
OEA_INLINE Ints dot_bytes(Ints sum, Words weights, Words activations) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
  return sum;
}

#ifdef OEA_BF16
OEA_INLINE Floats dot_bfloat16(Floats sum, Words weights, Words activations) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
  return sum;
}

// Reads seven bits of each index.
OEA_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes index) {
  return (Bytes)_mm512_permutex2var_epi8(_mm512_load_si512(table), (__m512i)index, _mm512_load_si512(table + 64));
}

// Kept in order among the dot products, or the compiler would run out of registers.
OEA_INLINE Words add_bytewise(Words a, Words b) {
  Words sum;
  asm volatile("vpaddb %2, %1, %0" : "=v"(sum) : "v"(a), "v"(b));
  return sum;
}
OEA_INLINE Bytes subtract_saturating(Bytes a, Bytes b) { return (Bytes)_mm512_subs_epi8((__m512i)a, (__m512i)b); }
OEA_INLINE uint64_t differing_bytes(Bytes a, Bytes b) { return _mm512_cmpneq_epi8_mask((__m512i)a, (__m512i)b); }

// These take the lanes in which `wanted` is not zero.
OEA_INLINE __mmask16 lanes_of(Words wanted) { return _mm512_test_epi32_mask((__m512i)wanted, (__m512i)wanted); }
OEA_INLINE int count_lanes(Words wanted) { return __builtin_popcount(lanes_of(wanted)); }
OEA_INLINE Words keep_lanes(Words x, Words wanted) {
  return (Words)_mm512_mask_compress_epi32((__m512i)x, lanes_of(wanted), (__m512i)x);
}
#endif

}  // namespace
}  // namespace oea::cpu
