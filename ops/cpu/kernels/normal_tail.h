// The normal distribution's tail Phi(-t) as 32 cubic pieces, within 2e-7, worked out by the compiler.
#pragma once

#include "ops/cpu/kernels/types.h"

namespace oea::cpu {
namespace {

struct NormalTail {
  static constexpr int kPieces = 32;
  static constexpr double kWidth = 0.18;  // piece i is centred on i * kWidth, and the last one is zero

  alignas(64) float coefficients[4][kPieces] = {};  // by power of t

  constexpr NormalTail() {
    constexpr double kChebyshevNodes[] = {-0.92387953, -0.38268343, 0.38268343, 0.92387953};
    for (int piece = 0; piece + 1 < kPieces; ++piece) {
      double t[4] = {}, differences[4] = {}, cubic[4] = {};
      for (int i = 0; i < 4; ++i) differences[i] = exactly(t[i] = (piece + kChebyshevNodes[i] / 2) * kWidth);
      // Newton's interpolation, multiplied out.
      for (int order = 1; order < 4; ++order) {
        for (int i = 3; i >= order; --i) differences[i] = (differences[i] - differences[i - 1]) / (t[i] - t[i - order]);
      }
      for (int i = 3; i >= 0; --i) {
        for (int power = 3; power >= 0; --power)
          cubic[power] = (power ? cubic[power - 1] : differences[i]) - t[i] * cubic[power];
      }
      for (int power = 0; power < 4; ++power) coefficients[power][piece] = static_cast<float>(cubic[power]);
    }
  }

  static constexpr double exactly(double t) {
    double integral = 0, term = t;
    for (int n = 0; n < 100; ++n, term *= -t * t / (2 * n)) integral += term / (2 * n + 1);
    return 0.5 - 0.3989422804014327 * integral;
  }
};

}  // namespace
}  // namespace oea::cpu
