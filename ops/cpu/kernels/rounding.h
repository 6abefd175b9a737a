// Attention's operands rounded to bfloat16, for the tiles of Decoded<Dot>: two to a word, or still as float32.
#pragma once

#include "ops/cpu/kernels/codecs.h"
#include "ops/cpu/kernels/packing.h"
#include "ops/cpu/kernels/tile.h"

namespace oea::cpu {
namespace {

template <class Dot>
void round_rows(const float* from, int64_t stride, int64_t rows, int64_t length, uint8_t* to, int64_t row_bytes) {
  for (; rows; --rows, from += stride, to += row_bytes) {
    for_vectors(length, [=](int64_t i, auto count) OEA_LAMBDA {
      const LaneHalves halves = to_normal_bfloat16(load<Floats>(from + i, count));
      if constexpr (Dot::kRowType == Type::bfloat16) {
        store(to + 2 * i, halves);
      } else {
        store(to + 4 * i, widen_unsigned(halves) << 16);
      }
    });
    constexpr int kBytes = Dot::kRowType == Type::bfloat16 ? 2 : 4;
    if (kLanes < kStep && (length - 1) % kStep < kLanes)
      std::memset(to + (whole_steps(length) - kLanes) * kBytes, 0, kLanes * kBytes);
  }
}

template <class Dot>
void round_panel(const float* from, int64_t stride, int64_t rows, int64_t columns, uint8_t* to) {
  constexpr int kRowsInALine = Dot::kRowType == Type::bfloat16 ? 2 : 1;
  for (int64_t row = 0; row < whole_steps(rows); row += kRowsInALine, to += kLineBytes) {
    for_vectors(columns, [=](int64_t i, auto count) OEA_LAMBDA {
      const auto rounded = [=](int64_t r) OEA_LAMBDA {
        return r < rows ? widen_unsigned(to_normal_bfloat16(load<Floats>(from + r * stride + i, count))) : Words{};
      };
      store(to + 4 * i, kRowsInALine == 2 ? rounded(row) | rounded(row + 1) << 16 : rounded(row) << 16);
    });
  }
}

template <class Dot>
constexpr Rounded kRounded = {multiplier_of<Decoded<Dot>>(), round_rows<Dot>, round_panel<Dot>};

}  // namespace
}  // namespace oea::cpu
