// The one micro-kernel: a tile of sums in registers, for any weights and any tile size.
#pragma once

#include "ops/cpu/kernels/vector.h"
#include "ops/cpu/kernels/weights.h"

namespace oea::cpu {
namespace {

// Where a tile is along k.
struct Cursor {
  const uint8_t *rows, *weights, *prefetch;
  int64_t row_bytes, prefetch_bytes;
};

OEA_INLINE Cursor start_of(const Tile& tile, int vector = 0) {
  return {tile.rows, tile.weights + vector * kVectorBytes, tile.prefetch, tile.row_bytes, tile.prefetch_bytes};
}

template <class Weights>
constexpr int kRowStepBytes = 4 * Weights::kLines * Weights::kParts;

template <class Weights>
constexpr int kCacheLines = (least(2 * kLineBytes, Weights::kStepBytes) + 63) / 64;

// A tile that goes along k in kTrips trips does that share of its prefetching in each.
template <class Weights, int kTrips, int kRows>
OEA_INLINE void advance(Cursor& at) {
  constexpr int kLines = kCacheLines<Weights> / kTrips, kEvery = kRows > kTallestLoneTile && kLines > 1 ? 2 : 1;
  OEA_UNROLL for (int line = 0; line < kLines; line += kEvery) {
    __builtin_prefetch(at.prefetch, 0, kRows == 1 ? 3 : 2);  // a single row fetches just ahead, into L1
    at.prefetch += kEvery * at.prefetch_bytes;
  }
  at.rows += kRowStepBytes<Weights>;
  at.weights += Weights::kStepBytes;
}

template <class Weights, int kTrips, int kRows, int kVectors>
OEA_INLINE void accumulate(typename Weights::Sum (&sums)[kRows][kVectors], Cursor& at, int64_t steps,
                           const Tile& tile) {
  const auto row_word = [&](int row, int word)
                            OEA_LAMBDA { return Words{} + load<uint32_t>(at.rows + row * at.row_bytes + 4 * word); };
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
    advance<Weights, kTrips, kRows>(at);
  } while (--steps);
}

#ifdef OEA_I8MM
// The matrix instruction takes a whole step of two rows and two columns, so its sums are sorted back at the end.
template <class Weights, int kTrips, int kRows, int kVectors>
OEA_INLINE void accumulate_squares(Ints (&sums)[kRows][kVectors], Cursor& at, int64_t steps, const Tile& tile) {
  using Doubles = uint64_t __attribute__((vector_size(16)));
  constexpr int kPairs = (kRows + 1) / 2;
  Ints squares[kPairs][kVectors][2] = {};
  const auto row_step = [&](int row)
                            OEA_LAMBDA { return load<uint64_t>(at.rows + least(row, kRows - 1) * at.row_bytes); };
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
    advance<Weights, kTrips, kRows>(at);
  } while (--steps);
  OEA_UNROLL for (int r = 0; r < kRows; ++r) {
    OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Doubles left = (Doubles)squares[r / 2][v][0], right = (Doubles)squares[r / 2][v][1];
      sums[r][v] =
          (Ints)((Words)sums[r][v] + (Words)(r % 2 ? shuffle<Zip<1>>(left, right) : shuffle<Zip<0>>(left, right)));
    }
  }
}
#endif

template <class Weights, int kTrips, int kRows, int kVectors>
OEA_INLINE void multiply(typename Weights::Sum (&sums)[kRows][kVectors], Cursor& at, int64_t steps, const Tile& tile) {
#ifdef OEA_I8MM
  if constexpr (Weights::kRowType == Type::int8 && kRows > 1)
    return accumulate_squares<Weights, kTrips>(sums, at, steps, tile);
#elif defined(OEA_NO_BYTE_DOT)
  if constexpr (std::is_base_of_v<NibbleDot, Weights>) {
    for (; steps > 0; steps -= Weights::kStepsBeforeWidening) {
      Ints pairs[kRows][kVectors] = {};
      accumulate<Weights, kTrips>(pairs, at, least(steps, Weights::kStepsBeforeWidening), tile);
      each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA { sums[r][v] = Weights::widen(sums[r][v], pairs[r][v]); });
    }
    return;
  }
#endif
  accumulate<Weights, kTrips>(sums, at, steps, tile);
}

// Sums that are taken up again lie in rows as wide as a panel.
template <class Sum, int kRows, int kVectors>
OEA_INLINE void load_sums(Sum (&sums)[kRows][kVectors], const void* from) {
  each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
    sums[r][v] = load<Sum>(static_cast<const float*>(from) + r * kPanel + v * kLanes);
  });
}

template <class Sum, int kRows, int kVectors>
OEA_INLINE void store_sums(const Sum (&sums)[kRows][kVectors], void* to, int64_t stride = kPanel) {
  each<kRows, kVectors>([&](int r, int v)
                            OEA_LAMBDA { store(static_cast<float*>(to) + r * stride + v * kLanes, sums[r][v]); });
}

template <class Weights, int kRows, int kVectors>
void run_whole(const Tile& given) {
  const Tile tile = given;  // a copy, which no store can change
  typename Weights::Sum sums[kRows][kVectors] = {};
  if (tile.resumes) load_sums(sums, tile.sums);
  Cursor at = start_of(tile);
  multiply<Weights, 1>(sums, at, tile.steps, tile);
  store_sums(sums, tile.sums, tile.sums_stride);
}

// The tile's vectors from kFirst on. Their totals wait in L1 where the registers cannot hold them beside the sums.
template <class Weights, int kRows, int kVectors, int kTrips = 1, int kFirst = 0>
__attribute__((noinline)) void run_group_columns(const Tile& tile) {
  using Sum = typename Weights::Sum;
  constexpr bool kInRegisters = 2 * kRows * kVectors + kVectors + 2 <= kRegisters;
  float* const out = static_cast<float*>(tile.sums) + kFirst * kLanes;
  Floats totals[kRows][kVectors] = {};
  if (kInRegisters && tile.resumes) load_sums(totals, out);
  if (!kInRegisters && !tile.resumes) store_sums(totals, out);
  Cursor at = start_of(tile, kFirst);
  if constexpr (kFirst > 0) {
    const int64_t steps = (tile.groups - 1) * tile.group_steps + tile.steps;
    at.prefetch += steps * (kCacheLines<Weights> / kTrips) * at.prefetch_bytes;
  }
  const int64_t end = tile.groups * kPanel;
  for (int64_t column = kFirst * kLanes; column < end; column += kPanel) {
    const uint8_t* const headers = at.rows;
    at.rows += sizeof(GroupHeader);
    const auto header = [&](int r, size_t field) OEA_LAMBDA { return headers + r * at.row_bytes + field; };

    // Integer sums start from the term that takes the weights' zero point out.
    Sum sums[kRows][kVectors] = {};
    if constexpr (std::is_same_v<Sum, Ints>) {
      each<kRows, kVectors>(
          [&](int r, int v) OEA_LAMBDA { sums[r][v] = splat(load<int32_t>(header(r, offsetof(GroupHeader, term)))); });
      if (const int32_t* zeros = tile.column_zeros) {
        each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
          sums[r][v] = (Ints)((Words)sums[r][v] * load<Words>(zeros + column + v * kLanes));
        });
      }
    }
    multiply<Weights, kTrips>(sums, at, column + kPanel < end ? tile.group_steps : tile.steps, tile);

    // The scales meet first: in MX either alone may carry the sum out of range.
    const auto add_scaled = [&](auto scale_of) OEA_LAMBDA {
      each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
        const Floats scale = scale_of(splat(load<float>(header(r, offsetof(GroupHeader, scale)))), v);
        const Floats sum = __builtin_convertvector(sums[r][v], Floats);
        if constexpr (kInRegisters) {
          totals[r][v] = fused(sum, scale, totals[r][v]);
        } else {
          store(out + r * kPanel + v * kLanes, fused(sum, scale, load<Floats>(out + r * kPanel + v * kLanes)));
        }
      });
    };
    if (const float* scales = tile.column_scales) {
      add_scaled([&](Floats row_scale, int v)
                     OEA_LAMBDA { return row_scale * load<Floats>(scales + column + v * kLanes); });
    } else {
      add_scaled([](Floats row_scale, int) OEA_LAMBDA { return row_scale; });
    }
  }
  if constexpr (kInRegisters) store_sums(totals, out);
}

template <class Weights, int kRows, int kVectors>
void run_groups(const Tile& tile) {
  // Two narrow halves with their totals in registers beat one tall and wide tile.
  if constexpr (kRegisters == 32 && kRows > 4 && kVectors > 2) {
    run_group_columns<Weights, kRows, 2, 2>(tile);
    run_group_columns<Weights, kRows, kVectors - 2, 2, 2>(tile);
  } else {
    run_group_columns<Weights, kRows, kVectors>(tile);
  }
}

// For scales that are powers of two. One multiplication for each group leaves all the registers to the sums.
template <class Weights, int kRows, int kVectors>
void run_chained(const Tile& given) {
  const Tile tile = given;
  Floats sums[kRows][kVectors] = {};
  if (tile.resumes) load_sums(sums, tile.sums);
  Cursor at = start_of(tile);
  const float *scales = tile.column_scales, *const last = scales + (tile.groups - 1) * kPanel;
  for (; scales <= last; scales += kPanel) {
    each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA { sums[r][v] *= load<Floats>(scales + v * kLanes); });
    at.rows += sizeof(GroupHeader);
    accumulate<Weights, 1>(sums, at, scales < last ? tile.group_steps : tile.steps, tile);
  }
  store_sums(sums, tile.sums);
}

void add_products(float* sums, int64_t rows, int64_t columns, const float* row_factors, const float* column_factors,
                  int64_t groups) {
  constexpr int kRows = kRegisters / 8;
  const auto add_rows = [&](auto height, auto width, int64_t column) OEA_LAMBDA {
    constexpr int kHeight = decltype(height)::value, kWidth = decltype(width)::value;
    Floats totals[kHeight][kWidth] = {};
    for (int64_t g = 0; g < groups; ++g) {
      each<kHeight, kWidth>([&](int r, int v) OEA_LAMBDA {
        totals[r][v] = fused(splat(row_factors[r * groups + g]),
                             load<Floats>(column_factors + g * kPanel + column + v * kLanes), totals[r][v]);
      });
    }
    each<kHeight, kWidth>([&](int r, int v) OEA_LAMBDA {
      float* sum = sums + r * kPanel + column + v * kLanes;
      store(sum, load<Floats>(sum) + totals[r][v]);
    });
  };
  const auto add_all = [&](auto height) OEA_LAMBDA {
    for (; rows >= height(); rows -= height(), sums += height() * kPanel, row_factors += height() * groups) {
      if (columns == kPanel) {
        add_rows(height, Constant<kTileVectors>{}, 0);
      } else {
        for (int64_t column = 0; column < columns; column += kLanes) add_rows(height, Constant<1>{}, column);
      }
    }
  };
  add_all(Constant<kRows>{});
  add_all(Constant<1>{});
}

template <class Weights, int kRows, int kVectors>
constexpr Multiplier::Size size_of() {
  Multiplier::Size size{run_whole<Weights, kRows, kVectors>, run_groups<Weights, kRows, kVectors>};
  if constexpr (std::is_base_of_v<FloatDot, Weights>) size.chained = run_chained<Weights, kRows, kVectors>;
  return size;
}

template <class Weights, size_t... kShape>
constexpr Multiplier multiplier_of(std::index_sequence<kShape...>) {
  Multiplier multiplier;
  multiplier.tile_rows = sizeof...(kShape) / kTileVectors;
  multiplier.row_type = Weights::kRowType;
  multiplier.row_element_bytes = kRowStepBytes<Weights> / kStep;
  multiplier.even_codes_first = multiplier.row_element_bytes == 2;
  ((multiplier.tiles[kShape / kTileVectors][kShape % kTileVectors] =
        size_of<Weights, kShape / kTileVectors + 1, kShape % kTileVectors + 1>()),
   ...);
  return multiplier;
}

template <class Weights, int kTallest = kMaxTileRows>
constexpr Multiplier multiplier_of() {
  return multiplier_of<Weights>(std::make_index_sequence<kTallest * kTileVectors>());
}

}  // namespace
}  // namespace oea::cpu
