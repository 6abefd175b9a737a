// The kernels of attention between and around its two products.
#pragma once

#include "ops/cpu/kernels/epilogue.h"
#include "ops/cpu/kernels/functions.h"

namespace oea::cpu {
namespace {

// Each lane adds its own columns in order and masked columns add zero, so padding changes no bit.
// Rows of scores have room for whole vectors, and get zeros there.
void softmax(const Softmax& given) {
  const Softmax s = given;
  const Floats hidden = splat(-kInfinity);
  const int64_t padded = (s.columns + kLanes - 1) / kLanes * kLanes;
  // All maxima first: one row's reduction then overlaps the next row's work.
  for (int64_t r = 0; r < s.rows; ++r) {
    float* row = s.scores + r * s.stride;
    Floats highest = splat(-__FLT_MAX__);
    for_vectors(s.columns, [&](int64_t c, auto count) OEA_LAMBDA {
      Floats x = load<Floats>(row + c) * s.scale;
      if (s.mask) x += load<Floats>(s.mask + r * s.mask_stride + c, count);
      x = first(x, count, hidden);
      store(row + c, x);
      highest = greater(highest, x);
    });
    s.totals[r] = reduce(highest, [](Floats a, Floats b) OEA_LAMBDA { return greater(a, b); })[0];
  }
  for (int64_t r = 0; r < s.rows; ++r) {
    float* row = s.scores + r * s.stride;
    const Floats highest = splat(s.totals[r]);
    Floats sum = {};
    for (int64_t c = 0; c < padded; c += kLanes) {
      const Floats weight = power_of_two(greater(splat(-127.f), (load<Floats>(row + c) - highest) * kLog2E));
      store(row + c, weight);
      sum += weight;
    }
    s.totals[r] = total(sum)[0];
  }
}

void copy(const Block& block) {
  map_block(block, [](Floats x, int64_t, int64_t, auto) OEA_LAMBDA { return x; });
}

// A row that saw no key has total 0, and stays zero.
void divide_rows(const Block& given, const float* totals) {
  for (int64_t r = 0; r < given.rows; ++r) {
    const Block row{1, given.columns, given.from + r * given.from_stride, 0, given.to + r * given.to_stride, 0};
    const float factor = totals[r] == 0 ? 0.f : 1.f / totals[r];
    map_block(row, [=](Floats x, int64_t, int64_t, auto) OEA_LAMBDA { return x * factor; });
  }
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
