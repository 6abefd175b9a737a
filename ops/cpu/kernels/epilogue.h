// Kernels that turn a block of sums into the product's values.
#pragma once

#include "ops/cpu/kernels/vector.h"

namespace oea::cpu {
namespace {

template <class Vector, class Element, class Count>
OEA_INLINE Vector load_or(const Element* from, int64_t index, Count count, Vector absent) {
  return from ? load<Vector>(from + index, count) : absent;
}

// kPlain: the common case, with no correction or offset that needs arithmetic for each element.
template <bool kPlain>
void finish_block(const Finish& given) {
  const Finish f = given;
  const Floats nothing = splat(-0.f);
  for_vectors(f.block.columns, [&](int64_t c, auto count) OEA_LAMBDA {
    const Words zeros = load_or(f.column_zeros, c, count, Words{} + 1),
                sums = load_or(f.column_sums, c, count, Words{});
    Words bias = load_or(f.column_bias, c, count, Words{});
    if (kPlain && f.row_zeros) bias -= sums * static_cast<uint32_t>(f.row_zeros[0]);
    const Floats before = load_or(f.before, c, count, nothing), between = load_or(f.between, c, count, nothing);
    const Floats scale = load_or(f.column_scales, c, count, splat(1.f)), after = load_or(f.after, c, count, nothing);

    const auto each_row = [&](auto value_of) OEA_LAMBDA {
      const float* from = f.block.from + c;
      float* to = f.block.to + c;
      for (int64_t r = 0; r < f.block.rows; ++r, from += f.block.from_stride, to += f.block.to_stride) {
        store(to, value_of(load<Floats>(from, count), r), count);
      }
    };
    const auto corrected = [&](Floats raw, int64_t r) OEA_LAMBDA {
      const uint32_t term = f.row_terms[r];
      if constexpr (kPlain) return (Ints)((Words)raw + bias + term);
      return (Ints)((Words)raw + bias + zeros * term - sums * static_cast<uint32_t>(f.row_zeros ? f.row_zeros[r] : 0));
    };
    const auto scaled = [&](Floats x, int64_t r) OEA_LAMBDA {
      x = kPlain ? x * scale : (x + before) * scale + between;
      return (f.row_scales ? x * f.row_scales[r] : x) + after;
    };
    if (f.to_integers) {
      each_row([&](Floats raw, int64_t r) OEA_LAMBDA { return (Floats)corrected(raw, r); });
    } else if (f.from_integers) {
      each_row([&](Floats raw, int64_t r) OEA_LAMBDA { return scaled(to_floats(corrected(raw, r)), r); });
    } else {
      each_row(scaled);
    }
  });
}

void finish(const Finish& f) {
  const bool plain = !f.column_zeros && (!f.row_zeros || f.one_row_zero) && !f.before && !f.between;
  plain ? finish_block<true>(f) : finish_block<false>(f);
}

// Adds row_factors [row][group] times column_factors [group][panel] to a block of whole vectors.
void add_products(const Block& given, const float* row_factors, const float* column_factors, int64_t groups) {
  const Block block = given;
  for (int64_t r = 0; r < block.rows; ++r, row_factors += groups) {
    Floats sums[kTileVectors] = {};
    for (int64_t g = 0; g < groups; ++g) {
      OEA_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        if (v * kLanes >= block.columns) break;
        sums[v] = fused(splat(row_factors[g]), load<Floats>(column_factors + g * kPanel + v * kLanes), sums[v]);
      }
    }
    OEA_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      if (v * kLanes >= block.columns) break;
      store(block.to + r * block.to_stride + v * kLanes,
            load<Floats>(block.from + r * block.from_stride + v * kLanes) + sums[v]);
    }
  }
}

// Calls to = map(from, row, column, count) on each vector of a block.
template <class Map>
OEA_INLINE void map_block(const Block& given, Map map) {
  const Block block = given;
  for (int64_t r = 0; r < block.rows; ++r) {
    const float* from = block.from + r * block.from_stride;
    float* to = block.to + r * block.to_stride;
    for_vectors(block.columns, [&](int64_t c, auto count) OEA_LAMBDA {
      store(to + c, map(load<Floats>(from + c, count), r, c, count), count);
    });
  }
}

// The chip's int8 output: rounded into nine bits before the offset is added.
void offset_output(const Block& block, const float* offsets) {
  map_block(block, [=](Floats x, int64_t, int64_t c, auto count) OEA_LAMBDA {
    x = nearest(clamp(x, splat(-256.f), splat(255.f))) + load<Floats>(offsets + c, count);
    return clamp(x, splat(-128.f), splat(127.f));
  });
}

}  // namespace
}  // namespace oea::cpu
