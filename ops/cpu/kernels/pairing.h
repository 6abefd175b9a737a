// The kernels of Pairing, whose arithmetic ops/cpu/pairing.h explains. They need AVX-512 with VBMI.
#pragma once

#include "ops/cpu/kernels/packing.h"
#include "ops/cpu/kernels/rows.h"
#include "ops/cpu/kernels/tile.h"
#include "ops/cpu/pairing.h"

namespace oea::cpu {
namespace {

using SignedBytes = int8_t __attribute__((vector_size(kVectorBytes)));

constexpr int kBlockLines = kPairingBlock / 4;
static_assert(kLayerBytes == 2 * kLineBytes);

// A line's role is its number modulo 3: first of a pair, second, or plain. A row's block fills three vectors, and the
// lines of one role lie in different lanes of them. These are their numbers, by lane.
template <size_t... kLane>
OEA_INLINE Ints lines_of_role(int role, std::index_sequence<kLane...>) {
  return Ints{static_cast<int32_t>(kLane + kLanes * ((role + 3 - kLane % 3) % 3))...};
}
OEA_INLINE Ints lines_of_role(int role) { return lines_of_role(role, std::make_index_sequence<kLanes>()); }

OEA_INLINE Words words_of_role(const uint8_t* block, int role) {
  const Ints lines = lines_of_role(role);
  const Words near = lines < kLanes ? load<Words>(block) : load<Words>(block + kVectorBytes);
  return lines < 2 * kLanes ? near : load<Words>(block + 2 * kVectorBytes);
}

struct NextLane {
  static constexpr size_t at(size_t i, size_t length) { return (i + 1) % length; }
};

OEA_INLINE Bytes splat_bytes(int value) { return Bytes{} + static_cast<uint8_t>(value); }

template <class Vector>
OEA_INLINE Vector clip(Vector x, Vector low, Vector high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Weights.

int count_layers(const uint8_t* block, Window window) {
  const Bytes low = splat_bytes(window.low), span = splat_bytes(window.high - window.low);
  Bytes outside[kTileVectors] = {};
  for (int line = 0; line < kBlockLines; line += 3) {
    each<2, kTileVectors>([&](int role, int v) OEA_LAMBDA {
      const Bytes codes = load<Bytes>(block + (line + role) * kLineBytes + v * kVectorBytes);
      outside[v] = codes - low > span ? outside[v] + 1 : outside[v];
    });
  }
  Ints most = {};
  for (const Bytes& counts : outside) most = higher(most, add_bytes(Ints{}, (Words)counts));
  return (reduce(most, [](Ints a, Ints b) OEA_LAMBDA { return higher(a, b); })[0] + 3) / 4;
}

void clip_block(uint8_t* block, Window window, PairedColumns& columns, uint8_t* layers) {
  const Bytes low = splat_bytes(window.low), high = splat_bytes(window.high);
  uint8_t taken[kPanel] = {};
  for (int v = 0; v < kTileVectors; ++v) {
    Ints products = {}, sums = {};
    for (int line = 0; line < kBlockLines; line += 3) {
      Bytes clipped[2];
      OEA_UNROLL for (int role = 0; role < 2; ++role) {
        uint8_t* const stored = block + (line + role) * kLineBytes + v * kVectorBytes;
        const Bytes codes = load<Bytes>(stored);
        clipped[role] = clip(codes, low, high);
        for (uint64_t outliers = differing_bytes(codes, clipped[role]); outliers; outliers &= outliers - 1) {
          const int byte = __builtin_ctzll(outliers), column = v * kLanes + byte / 4, slot = taken[column]++;
          const int rest = stored[byte] - (stored[byte] < window.low ? window.low : window.high);
          uint8_t* const place = layers + slot / 4 * kLayerBytes + 4 * column + slot % 4;
          place[0] = static_cast<uint8_t>(role * kVectorBytes + (line + role) % kLanes * 4 + byte % 4);
          place[kLineBytes] = static_cast<uint8_t>(rest);
          columns.rests[column] -= 128 * rest;
        }
        store(stored, clipped[role]);
        sums = dot_bytes(sums, (Words)clipped[role], Words{} + 0x01010101);
      }
      products = dot_bytes(products, (Words)(clipped[1] - low), (Words)(clipped[0] - low - 128));
    }
    store(columns.products + v * kLanes, load<Words>(columns.products + v * kLanes) - (Words)products);
    store(columns.sums + v * kLanes, load<Ints>(columns.sums + v * kLanes) + sums);
  }
}

// Rows.

void gather_pairs(const uint8_t* row, int64_t blocks, uint8_t* to) {
  for (; blocks; --blocks, row += kPairingBlock, to += kGatheredBlock) {
    OEA_UNROLL for (int role = 0; role < 2; ++role)
        store(to + role * kVectorBytes, words_of_role(row, role) ^ 0x80808080);
  }
}

int64_t pair_row(const RowPairing& given) {
  const RowPairing row = given;
  const SignedBytes low = (SignedBytes)splat_bytes(row.window.low), high = (SignedBytes)splat_bytes(row.window.high);
  int64_t outliers = 0;
  Ints products = {}, sums = {};
  for (int64_t block = 0; block < row.blocks; ++block) {
    const uint8_t* const from = row.codes + block * kPairingBlock;
    Bytes raised[2];  // above the window's low end
    OEA_UNROLL for (int role = 0; role < 2; ++role) {
      SignedBytes codes = (SignedBytes)words_of_role(from, role);
      const SignedBytes clipped = clip(codes, low, high);
      const Ints places = lines_of_role(role) + static_cast<int32_t>(row.place + block * kBlockLines);
      // A rest that no byte holds takes more rounds.
      do {
        const Bytes rests = subtract_saturating((Bytes)codes, (Bytes)clipped);
        store(row.places + outliers, keep_lanes((Words)places, (Words)rests));
        store(row.rests + outliers, keep_lanes((Words)rests, (Words)rests));
        outliers += count_lanes((Words)rests);
        codes = (SignedBytes)((Bytes)codes - rests);
      } while (__builtin_expect(differing_bytes((Bytes)codes, (Bytes)clipped) != 0, 0));
      raised[role] = (Bytes)clipped - (Bytes)low;
      sums = dot_bytes(sums, (Words)raised[role], Words{} + 0x01010101);
    }
    const Words seconds = (Words)(raised[1] - 128);
    products = dot_bytes(products, (Words)raised[0], shuffle<NextLane>(seconds, seconds));
    const Bytes weight_low = splat_bytes(row.weight_low);
    OEA_UNROLL for (int v = 0; v < 3; ++v) {
      Words words = load<Words>(from + v * kVectorBytes);
      words = lines_of_role(0) / kLanes == v ? (Words)(raised[0] - weight_low) : words;
      words = lines_of_role(1) / kLanes == v ? (Words)((Bytes)seconds - weight_low) : words;
      store(row.to + block * kPairingBlock + v * kVectorBytes, words);
    }
  }
  for (int64_t i = row.blocks * kPairingBlock; i < row.bytes; i += kVectorBytes)
    store(row.to + i, load<Words>(row.codes + i));
  store(row.to + row.bytes, total((Words)sums * static_cast<uint32_t>(row.weight_low) - (Words)products)[0]);
  return outliers;
}

// Products.

template <int kRows, int kVectors>
void run_paired(const Tile& given) {
  const Tile tile = given;
  Ints sums[kRows][kVectors];
  if (tile.resumes) {
    load_sums(sums, tile.sums);
  } else {
    each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
      const int32_t *products = tile.column_terms + v * kLanes, *code_sums = products + kMaxPanel;
      sums[r][v] = (Ints)(load<Words>(products) + load<Words>(code_sums) * static_cast<uint32_t>(tile.window_low) +
                          load<uint32_t>(tile.rows + (r + 1) * tile.row_bytes - kVectorBytes));
    });
  }
  Cursor at = start_of(tile);
  const auto row_word = [&](int r, int line)
                            OEA_LAMBDA { return Words{} + load<uint32_t>(at.rows + r * at.row_bytes + 4 * line); };
  const auto read_line = [&](int line, Words(&weights)[kVectors]) OEA_LAMBDA {
    OEA_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
        load<Words>(at.weights + line * kLineBytes + v * kVectorBytes);
  };
  int64_t triples = tile.blocks * (kBlockLines / 3);
  do {
    Words firsts[kVectors], seconds[kVectors], plain[kVectors];
    read_line(0, firsts), read_line(1, seconds);
    OEA_UNROLL for (int r = 0; r < kRows; ++r) {
      const Words first = row_word(r, 0), second = row_word(r, 1);
      OEA_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words left = add_bytewise(first, seconds[v]), right = add_bytewise(second, firsts[v]);
        sums[r][v] = dot_bytes(sums[r][v], left, right);
      }
    }
    read_line(2, plain);
    OEA_UNROLL for (int r = 0; r < kRows; ++r) {
      const Words row = row_word(r, 2);
      OEA_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = dot_bytes(sums[r][v], plain[v], row);
    }
    constexpr int kEvery = kRows > kTallestOfFewPaired ? 4 : 2;
    OEA_UNROLL for (int line = 0; line < 3 * kLineBytes / 64; line += kEvery) {
      __builtin_prefetch(at.prefetch, 0, 2);
      at.prefetch += kEvery * at.prefetch_bytes;
    }
    at.rows += 12, at.weights += 3 * kLineBytes;
  } while (--triples);
  if (tile.steps) accumulate<Coded<ByteCodes, ByteDot>, 1>(sums, at, tile.steps, tile);
  store_sums(sums, tile.sums);
}

template <int kRows, int kVectors>
void run_layers(const Tile& given) {
  const Tile tile = given;
  Ints sums[kRows][kVectors];
  load_sums(sums, tile.sums);
  each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
    sums[r][v] = (Ints)((Words)sums[r][v] + load<Words>(tile.column_terms + v * kLanes));
  });
  int64_t layer = 0;
  do {
    const uint8_t* const places = tile.weights + layer * kLayerBytes;
    const uint8_t* const block = tile.rows + tile.layer_blocks[layer] * kGatheredBlock;
    each<kRows, kVectors>([&](int r, int v) OEA_LAMBDA {
      const Bytes codes = look_up_bytes(block + r * tile.row_bytes, load<Bytes>(places + v * kVectorBytes));
      sums[r][v] = dot_bytes(sums[r][v], (Words)codes, load<Words>(places + kLineBytes + v * kVectorBytes));
    });
  } while (++layer < tile.steps);
  store_sums(sums, tile.sums);
}

void add_row_outliers(const RowOutliers& given) {
  const RowOutliers list = given;
  const auto add = [&](auto vectors, int64_t column) OEA_LAMBDA {
    for (int64_t i = 0; i < list.count; ++i) {
      const uint8_t* const weights = list.weights + (list.places[i] & 0xffff) * kLineBytes + 4 * column;
      int32_t* const sums = list.sums + ((list.places[i] >> 16) - list.first_row) * kPanel + column;
      const Words rests = Words{} + list.rests[i];
      OEA_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) {
        store(sums + v * kLanes,
              dot_bytes(load<Ints>(sums + v * kLanes), load<Words>(weights + v * kVectorBytes), rests));
      }
    }
  };
  if (list.vectors == kTileVectors) return add(Constant<kTileVectors>{}, 0);
  for (int64_t v = 0; v < list.vectors; ++v) add(Constant<1>{}, v * kLanes);
}

template <size_t... kShape>
constexpr Pairing make_pairing(std::index_sequence<kShape...>) {
  Pairing pairing{{}, {}, count_layers, clip_block, gather_pairs, pair_row, add_row_outliers};
  pairing.paired.tile_rows = pairing.layers.tile_rows = sizeof...(kShape) / kTileVectors;
  ((pairing.paired.tiles[kShape / kTileVectors][kShape % kTileVectors].whole =
        run_paired<kShape / kTileVectors + 1, kShape % kTileVectors + 1>,
    pairing.layers.tiles[kShape / kTileVectors][kShape % kTileVectors].whole =
        run_layers<kShape / kTileVectors + 1, kShape % kTileVectors + 1>),
   ...);
  return pairing;
}

// Five rows leave the registers for two lines of weights.
constexpr Pairing kPairing = make_pairing(std::make_index_sequence<5 * kTileVectors>());

}  // namespace
}  // namespace oea::cpu
