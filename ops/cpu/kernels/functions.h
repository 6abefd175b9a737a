// Exponentials and activations, within a few float32 roundings. The coefficients are minimax fits.
#pragma once

#include "ops/cpu/kernels/normal_tail.h"
#include "ops/cpu/kernels/vector.h"

namespace oea::cpu {
namespace {

constexpr float kLog2E = 1.44269504f;

// These work on several vectors side by side. One vector's chain of operations is too long for the processor to look
// past it and find the next.
template <int kCount, class Visit>
OEA_INLINE void side_by_side(Visit visit) {
  OEA_UNROLL for (int i = 0; i < kCount; ++i) visit(i);
}

// Coefficients from the constant term up.
template <int kCount, class... Higher>
OEA_INLINE void polynomial(const Floats (&x)[kCount], Floats (&y)[kCount], float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    side_by_side<kCount>([&](int i) OEA_LAMBDA { y[i] = splat(constant); });
  } else {
    polynomial(x, y, higher...);
    side_by_side<kCount>([&](int i) OEA_LAMBDA { y[i] = fused(y[i], x[i], splat(constant)); });
  }
}

// For x from -127, which gives exactly 0, to 128, which gives infinity.
template <int kCount>
OEA_INLINE void power_of_two(Floats (&x)[kCount]) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
  Floats biased[kCount], fraction[kCount];
  side_by_side<kCount>([&](int i) OEA_LAMBDA { biased[i] = x[i] + kRounder; });
  side_by_side<kCount>([&](int i) OEA_LAMBDA { fraction[i] = x[i] - (biased[i] - kRounder); });
  polynomial(fraction, x, 1.f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151765f, 0.00132647424f);
  side_by_side<kCount>([&](int i) OEA_LAMBDA { x[i] *= (Floats)((Words)biased[i] << 23); });
}

OEA_INLINE Floats relu(Floats x) { return greater(Floats{}, x); }

// x * Phi(x) = relu(x) - |x| * Phi(-|x|)
template <int kCount>
OEA_INLINE void gelu(Floats (&x)[kCount]) {
  Floats t[kCount], tail[kCount];
#ifdef OEA_AVX512
  // Two registers hold a coefficient of every piece, which halves the work.
  static constexpr NormalTail kTail;
  constexpr float kEnd = (NormalTail::kPieces - 1) * NormalTail::kWidth, kPiecesPerUnit = 1 / NormalTail::kWidth;
  Words piece[kCount];
  side_by_side<kCount>([&](int i) OEA_LAMBDA {
    t[i] = lesser(splat(kEnd), magnitude_of(x[i]));
    piece[i] = (Words)fused(t[i], splat(kPiecesPerUnit), splat(0x1p23f));
    tail[i] = look_up<32>(kTail.coefficients[3], piece[i]);
  });
  OEA_UNROLL for (int power = 2; power >= 0; --power) {
    side_by_side<kCount>(
        [&](int i) OEA_LAMBDA { tail[i] = fused(tail[i], t[i], look_up<32>(kTail.coefficients[power], piece[i])); });
  }
#else
  // The tail's logarithm is smooth.
  side_by_side<kCount>([&](int i) OEA_LAMBDA { t[i] = lesser(splat(7.f), magnitude_of(x[i])); });
  polynomial(t, tail, -1.f, -1.15111166f, -0.45913626f, -0.0527529385f, 0.00747754963f, -0.000479467314f,
             -3.61835408e-05f, 6.46730547e-06f);
  power_of_two(tail);
#endif
  side_by_side<kCount>([&](int i) OEA_LAMBDA { x[i] = fused(-t[i], tail[i], relu(x[i])); });
}

// x / (1 + 2^exponent_of(x))
template <int kCount, class Exponent>
OEA_INLINE void gate(Floats (&x)[kCount], Exponent exponent_of) {
  Floats power[kCount];
  side_by_side<kCount>([&](int i) OEA_LAMBDA { power[i] = clamp(exponent_of(x[i]), splat(-127.f), splat(128.f)); });
  power_of_two(power);
  side_by_side<kCount>([&](int i) OEA_LAMBDA { x[i] /= 1.f + power[i]; });
}

template <int kCount>
OEA_INLINE void silu(Floats (&x)[kCount]) {
  gate(x, [](Floats value) OEA_LAMBDA { return value * -kLog2E; });
}

template <int kCount>
OEA_INLINE void gelu_tanh(Floats (&x)[kCount]) {
  constexpr float kLinear = -2 * 0.797884561f * kLog2E;
  gate(x, [](Floats value)
              OEA_LAMBDA { return value * fused(value * value, splat(kLinear * 0.044715f), splat(kLinear)); });
}

}  // namespace
}  // namespace oea::cpu
