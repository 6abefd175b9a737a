// The kernels of attention between and around its two products.
#pragma once

#include "ops/cpu/kernels/functions.h"

namespace oea::cpu {
namespace {

template <int kCount>
OEA_INLINE void exponentiate(float* scores, Floats highest, Floats& sum) {
  Floats x[kCount];
  side_by_side<kCount>(
      [&](int i) OEA_LAMBDA { x[i] = greater(splat(-127.f), (load<Floats>(scores + i * kLanes) - highest) * kLog2E); });
  power_of_two(x);
  side_by_side<kCount>([&](int i) OEA_LAMBDA {
    store(scores + i * kLanes, x[i]);
    sum += x[i];
  });
}

// Each lane adds its own columns in order and masked columns add zero, so padding changes no bit.
// Rows of scores have room for whole vectors, and get zeros there.
void softmax(const Softmax& given) {
  const Softmax s = given;
  const Floats hidden = splat(-kInfinity);
  const int64_t padded = (s.columns + kLanes - 1) / kLanes * kLanes;
  // All maxima first: one row's reduction then overlaps the next row's work.
  for (int64_t r = 0; r < s.rows; ++r) {
    float* row = s.scores + r * s.stride;
    const float* mask = s.mask ? s.mask + r * s.mask_stride : nullptr;
    Floats highest[kChains];
    side_by_side<kChains>([&](int chain) OEA_LAMBDA { highest[chain] = splat(-__FLT_MAX__); });
    fold_row(s.columns, [&](int chain, int64_t c, auto count) OEA_LAMBDA {
      Floats x = load<Floats>(row + c) * s.scale;
      if (mask) x += load<Floats>(mask + c, count);
      x = first(x, count, hidden);
      store(row + c, x);
      highest[chain] = greater(highest[chain], x);
    });
    s.factors[r] = reduce_chains(highest, [](Floats a, Floats b) OEA_LAMBDA { return greater(a, b); })[0];
  }
  for (int64_t r = 0; r < s.rows; ++r) {
    float* row = s.scores + r * s.stride;
    const Floats highest = splat(s.factors[r]);
    Floats sum = {};
    int64_t c = 0;
    for (; c + kChains * kLanes <= padded; c += kChains * kLanes) exponentiate<kChains>(row + c, highest, sum);
    for (; c < padded; c += kLanes) exponentiate<1>(row + c, highest, sum);
    s.factors[r] = total(sum)[0];
  }
  // A row that sees no key stays zero.
  for_vectors(s.rows, [&](int64_t r, auto count) OEA_LAMBDA {
    const Floats totals = load<Floats>(s.factors + r, count);
    store(s.factors + r, totals == 0.f ? Floats{} : 1.f / totals, count);
  });
}

void rotate(const float* x, int64_t length, const float* cos, const float* sin, float* y) {
  const int64_t half = length / 2;
  for_vectors(half, [=](int64_t i, auto count) OEA_LAMBDA {
    const auto at = [=](const float* values, int64_t start)
                        OEA_LAMBDA { return load<Floats>(values + start + i, count); };
    const Floats near = at(x, 0), far = at(x, half);
    store(y + i, near * at(cos, 0) - far * at(sin, 0), count);
    store(y + half + i, far * at(cos, half) + near * at(sin, half), count);
  });
}

int64_t end_above(const float* x, int64_t end, float floor) {
  constexpr int kStride = 4 * kLanes;
  for (; end >= kStride && x[end - 1] <= floor; end -= kStride) {
    Ints below = splat(-1);
    OEA_UNROLL for (int i = kStride; i > 0; i -= kLanes) below &= load<Floats>(x + end - i) <= floor;
    if (total(below)[0] != -kLanes) break;
  }
  while (end > 0 && x[end - 1] <= floor) --end;
  return end;
}

}  // namespace
}  // namespace oea::cpu
