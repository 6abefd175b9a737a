// Primitives for 64-bit Arm with dotprod, and with i8mm where OEA_I8MM is set.
#pragma once

#include <arm_neon.h>

#include "ops/cpu/kernels/isa/lanewise.h"

namespace oea::cpu {
namespace {

constexpr int kTileVectors = 4;
constexpr int kRegisters = 32;
constexpr bool kSignedWeights = true;

OEA_INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
OEA_INLINE Floats lesser(Floats a, Floats b) { return vminq_f32(a, b); }
OEA_INLINE Floats greater(Floats a, Floats b) { return vmaxq_f32(a, b); }
OEA_INLINE Ints nearest_int(Floats x) { return vcvtnq_s32_f32(x); }
OEA_INLINE Floats from_float16(LaneHalves x) { return vcvt_f32_f16((float16x4_t)x); }
OEA_INLINE LaneHalves to_float16(Floats x) { return (LaneHalves)vcvt_f16_f32(x); }

OEA_INLINE Bytes look_up_nibbles(const uint8_t* table, Bytes index) { return vqtbl1q_u8(vld1q_u8(table), index); }

OEA_INLINE Ints dot_bytes(Ints sum, Words weights, Words activations) {
  return vdotq_s32(sum, (int8x16_t)weights, (int8x16_t)activations);
}

#ifdef OEA_I8MM
// Two rows by two columns, each eight deep.
OEA_INLINE Ints multiply_squares(Ints sum, Words rows, Words columns) {
  return vmmlaq_s32(sum, (int8x16_t)rows, (int8x16_t)columns);
}
#endif

}  // namespace
}  // namespace oea::cpu
