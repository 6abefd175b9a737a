// Exponentials and activations, within a few float32 roundings. The coefficients are minimax fits.
#pragma once

#include "ops/cpu/kernels/vector.h"

namespace oea::cpu {
namespace {

constexpr float kLog2E = 1.44269504f;

// Coefficients from the constant term up.
template <class... Higher>
OEA_INLINE Floats polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return fused(polynomial(x, higher...), x, splat(constant));
  }
}

// For x from -127, which gives exactly 0, to 127.
OEA_INLINE Floats power_of_two(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
  const Floats biased = x + kRounder, fraction = x - (biased - kRounder);
  return polynomial(fraction, 1.f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151765f, 0.00132647424f) *
         (Floats)((Words)biased << 23);
}

OEA_INLINE Floats relu(Floats x) { return greater(Floats{}, x); }

// x * Phi(x) = relu(x) - |x| * Phi(-|x|), and the logarithm of that tail is smooth.
OEA_INLINE Floats gelu(Floats x) {
  const Floats t = lesser(splat(7.f), magnitude_of(x));
  const Floats tail = power_of_two(polynomial(t, -1.f, -1.15111166f, -0.45913626f, -0.0527529385f, 0.00747754963f,
                                              -0.000479467314f, -3.61835408e-05f, 6.46730547e-06f));
  return fused(-t, tail, relu(x));
}

// x / (1 + 2^exponent). An exponent of 128 makes the power infinite, and so the result zero.
OEA_INLINE Floats gate(Floats x, Floats exponent) {
  return x / (1.f + power_of_two(clamp(exponent, splat(-127.f), splat(128.f))));
}

OEA_INLINE Floats silu(Floats x) { return gate(x, x * -kLog2E); }

OEA_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kLinear = -2 * 0.797884561f * kLog2E;
  return gate(x, x * polynomial(x * x, kLinear, kLinear * 0.044715f));
}

}  // namespace
}  // namespace oea::cpu
