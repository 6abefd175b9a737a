// The one micro-kernel: a tile of sums in registers, for any weights and any tile size.
#pragma once

#include "ops/cpu/kernels/codecs.h"
#include "ops/cpu/kernels/weights.h"

namespace oea::cpu {
namespace {

// Where a tile is along k.
struct Cursor {
  const uint8_t *rows, *weights, *prefetch;
};

template <class Weights>
constexpr int kRowStepBytes = 4 * Weights::kLines * Weights::kParts;

template <class Weights, int kRows>
OEA_INLINE void advance(Cursor& at, const Tile& tile) {
  // A tall tile shares the fetching of the next panel with the other tiles of its column.
  constexpr int kCacheLines = (least(2 * kLineBytes, Weights::kStepBytes) + 63) / 64;
  constexpr int kFetches = kRows > 3 ? (kCacheLines + 1) / 2 : kCacheLines;
  OEA_UNROLL for (int i = 0; i < kFetches; ++i) {
    __builtin_prefetch(at.prefetch, 0, 2);
    at.prefetch += tile.prefetch_bytes * (kCacheLines / kFetches);
  }
  at.rows += kRowStepBytes<Weights>;
  at.weights += Weights::kStepBytes;
}

template <class Weights, int kRows, int kVectors>
OEA_INLINE void accumulate(typename Weights::Sum (&sums)[kRows][kVectors], Cursor& at, int64_t steps,
                           const Tile& tile) {
  const auto row_word = [&](int row, int word)
                            OEA_LAMBDA { return Words{} + load<uint32_t>(at.rows + row * tile.row_bytes + 4 * word); };
  do {
    OEA_UNROLL for (int line = 0; line < Weights::kLines; ++line) {
      if constexpr (Weights::kParts == 1) {
        Words weights[kVectors];
        OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
          weights[v] = Weights::word(at.weights + v * kVectorBytes, line, 0, tile.codebook);
        }
        OEA_UNROLL for (int r = 0; r < kRows; ++r) {
          const Words row = row_word(r, line);
          OEA_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Weights::add(sums[r][v], weights[v], row);
        }
      } else {
        // One vector at a time, since its parts share their decoding and registers are short.
        OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
          OEA_UNROLL for (int part = 0; part < Weights::kParts; ++part) {
            const Words weights = Weights::word(at.weights + v * kVectorBytes, line, part, tile.codebook);
            OEA_UNROLL for (int r = 0; r < kRows; ++r) {
              sums[r][v] = Weights::add(sums[r][v], weights, row_word(r, line * Weights::kParts + part));
            }
          }
        }
      }
    }
    advance<Weights, kRows>(at, tile);
  } while (--steps);
}

#ifdef OEA_I8MM
// The matrix instruction takes a whole step of two rows and two columns, so its sums are sorted back at the end.
template <class Weights, int kRows, int kVectors>
OEA_INLINE void accumulate_squares(Ints (&sums)[kRows][kVectors], Cursor& at, int64_t steps, const Tile& tile) {
  using Doubles = uint64_t __attribute__((vector_size(16)));
  constexpr int kPairs = (kRows + 1) / 2;
  Ints squares[kPairs][kVectors][2] = {};
  const auto row_step = [&](int row)
                            OEA_LAMBDA { return load<uint64_t>(at.rows + least(row, kRows - 1) * tile.row_bytes); };
  do {
    Words rows[kPairs];
    OEA_UNROLL for (int p = 0; p < kPairs; ++p) rows[p] = (Words)Doubles{row_step(2 * p), row_step(2 * p + 1)};
    OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Words near = Weights::word(at.weights + v * kVectorBytes, 0, 0, tile.codebook);
      const Words far = Weights::word(at.weights + v * kVectorBytes, 1, 0, tile.codebook);
      OEA_UNROLL for (int p = 0; p < kPairs; ++p) {
        squares[p][v][0] = multiply_squares(squares[p][v][0], rows[p], shuffle<Zip<0>>(near, far));
        squares[p][v][1] = multiply_squares(squares[p][v][1], rows[p], shuffle<Zip<1>>(near, far));
      }
    }
    advance<Weights, kRows>(at, tile);
  } while (--steps);
  OEA_UNROLL for (int r = 0; r < kRows; ++r) {
    OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Doubles left = (Doubles)squares[r / 2][v][0], right = (Doubles)squares[r / 2][v][1];
      sums[r][v] = (Ints)(r % 2 ? shuffle<Zip<1>>(left, right) : shuffle<Zip<0>>(left, right));
    }
  }
}
#endif

template <class Weights, int kRows, int kVectors>
OEA_INLINE void multiply(typename Weights::Sum (&sums)[kRows][kVectors], Cursor& at, int64_t steps, const Tile& tile) {
#ifdef OEA_I8MM
  if constexpr (Weights::kRowType == Type::int8 && kRows > 1) return accumulate_squares<Weights>(sums, at, steps, tile);
#endif
  OEA_UNROLL for (int r = 0; r < kRows; ++r) {
    OEA_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = typename Weights::Sum{};
  }
  accumulate<Weights>(sums, at, steps, tile);
}

// Adds one group's scaled sums to the totals, which wait in L1 because the registers are full.
template <class Sum, int kRows, int kVectors>
OEA_INLINE void add_group(Sum (&sums)[kRows][kVectors], int64_t group, const Tile& tile) {
  const auto each = [&](auto visit) OEA_LAMBDA {
    OEA_UNROLL for (int r = 0; r < kRows; ++r) { OEA_UNROLL for (int v = 0; v < kVectors; ++v) visit(r, v); }
  };
  float* __restrict const totals = static_cast<float*>(tile.sums);
  const int32_t* terms = tile.row_terms + group;
  const float* row_scales = tile.row_scales + group;
  constexpr bool kIntegers = std::is_same_v<Sum, Ints>;

  if constexpr (kIntegers) {
    if (tile.column_zeros) {
      Words zeros[kVectors];
      OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
        zeros[v] =
            (Words)(widen_signed(load<LaneBytes>(tile.column_zeros + group * kPanel + v * kLanes)) + tile.zero_shift);
      }
      each([&](int r, int v) OEA_LAMBDA {
        sums[r][v] = (Ints)((Words)sums[r][v] + zeros[v] * static_cast<uint32_t>(terms[r * tile.groups]));
      });
    } else {
      each([&](int r, int v)
               OEA_LAMBDA { sums[r][v] = (Ints)((Words)sums[r][v] + static_cast<uint32_t>(terms[r * tile.groups])); });
    }
  }

  const auto add_scaled = [&](auto scale_of) OEA_LAMBDA {
    OEA_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats row_scale = splat(row_scales[r * tile.groups]);
      OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* total = totals + r * kPanel + v * kLanes;
        const Floats sum = __builtin_convertvector(sums[r][v], Floats);
        store(total, fused(sum, scale_of(row_scale, v), load<Floats>(total)));
      }
    }
  };
  if (!tile.column_scales) return add_scaled([](Floats row_scale, int) OEA_LAMBDA { return row_scale; });
  Floats scales[kVectors] = {};
  with_type<Type::float32, Type::float8_e8m0fnu, Type::float16, Type::bfloat16>(
      tile.column_scale_type, [&](auto type) OEA_LAMBDA {
        OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
          scales[v] = load_as<decltype(type)::value>(tile.column_scales, group * kPanel + v * kLanes);
        }
      });
  // The scales meet first: in MX either alone may carry the sum out of range.
  add_scaled([&](Floats row_scale, int v) OEA_LAMBDA { return row_scale * scales[v]; });
}

template <class Weights, int kRows, int kVectors>
void run_tile(const Tile& given) {
  const Tile tile = given;  // a copy, which no store can change
  typename Weights::Sum sums[kRows][kVectors];
  Cursor at{tile.rows, tile.weights, tile.prefetch};
  if (!tile.groups) {
    multiply<Weights>(sums, at, tile.steps, tile);
    OEA_UNROLL for (int r = 0; r < kRows; ++r) {
      OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(static_cast<float*>(tile.sums) + r * tile.sums_stride + v * kLanes, sums[r][v]);
      }
    }
    return;
  }
  OEA_UNROLL for (int r = 0; r < kRows; ++r) {
    OEA_UNROLL for (int v = 0; v < kVectors; ++v)
        store(static_cast<float*>(tile.sums) + r * kPanel + v * kLanes, Floats{});
  }
  for (int64_t group = 0; group < tile.groups; ++group) {
    multiply<Weights>(sums, at, group + 1 < tile.groups ? tile.group_steps : tile.steps, tile);
    add_group(sums, group, tile);
  }
}

template <class Weights, size_t... kShape>
constexpr Multiplier multiplier_of(std::index_sequence<kShape...>) {
  Multiplier multiplier;
  multiplier.tile_rows = sizeof...(kShape) / kTileVectors;
  multiplier.row_type = Weights::kRowType;
  multiplier.row_element_bytes = kRowStepBytes<Weights> / kStep;
  multiplier.even_codes_first = multiplier.row_element_bytes == 2;
  ((multiplier.tiles[kShape / kTileVectors][kShape % kTileVectors] =
        run_tile<Weights, kShape / kTileVectors + 1, kShape % kTileVectors + 1>),
   ...);
  return multiplier;
}

template <class Weights, int kTallest = kMaxTileRows>
constexpr Multiplier multiplier_of() {
  return multiplier_of<Weights>(std::make_index_sequence<kTallest * kTileVectors>());
}

}  // namespace
}  // namespace oea::cpu
