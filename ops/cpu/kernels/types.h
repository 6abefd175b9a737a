// Vector types of the instruction set being compiled.
//
// Everything under kernels/ has internal linkage and calls no inline function from outside, so the linker cannot put
// one instruction set's copy of a function into another's code.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "ops/cpu/kernels.h"

// With a check on every access, unrolled code would take the compiler many minutes.
#ifdef OEA_SANITIZED
#define OEA_INLINE inline
#define OEA_LAMBDA
#define OEA_UNROLL
#else
#define OEA_INLINE inline __attribute__((always_inline))
#define OEA_LAMBDA __attribute__((always_inline))
#define OEA_UNROLL _Pragma("GCC unroll 16")
#endif

namespace oea::cpu {
namespace {

#if defined(OEA_AVX512)
constexpr int kLanes = 16;
#elif defined(OEA_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kVectorBytes = 4 * kLanes;

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using Pairs = uint16_t __attribute__((vector_size(kVectorBytes)));
using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));
// One narrow element for each lane.
using LaneHalves = uint16_t __attribute__((vector_size(2 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

}  // namespace
}  // namespace oea::cpu
