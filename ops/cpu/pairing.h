// The part of the contract in kernels.h that multiplies int8 codes in pairs.
#pragma once

#include "ops/cpu/kernels.h"

namespace oea::cpu {

// Where additions have pipes of their own, Winograd's identity
//   a0 * w0 + a1 * w1 = (a0 + w1) * (a1 + w0) - a0 * a1 - w0 * w1
// passes the multipliers' peak: the last two terms belong to one row or one column. Of every three lines two are paired
// so, which keeps both kinds of pipe busy. The sums must fit a byte, so weights and activations are clipped to windows
// whose spans add up to 255, and what that cuts off the few outliers is multiplied apart. The result is exact.
//
// k goes in blocks. A layer holds up to four outliers of each column in one block: a line of their places among the
// block's gathered activations, and a line of their rests.
constexpr int kPairingBlock = 192, kBlockSteps = kPairingBlock / kStep, kGatheredBlock = 128;
constexpr int kLayerBytes = 8 * kMaxPanel;
constexpr int kLeastPairedColumns = 128;  // to repay the work on each row
constexpr int kLongestPairedK = 4 << 16;  // a place has 16 bits for its line

// A taller paired tile prefetches at most a quarter of a panel, and one of this height half.
constexpr int kTallestOfFewPaired = 4;

struct Window {
  int low, high;
};

struct PairedColumns {
  int32_t products[kMaxPanel];  // minus those within each pair
  int32_t sums[kMaxPanel];      // of the paired codes
  int32_t rests[kMaxPanel];     // takes out the 128 by which gathered activations are raised
};

// A packed row of `bytes`, a multiple of 64, is copied with its pairs clipped and shifted, and its own term after it.
// Each word with outliers adds its rests to a list, with `place` + its line.
struct RowPairing {
  const uint8_t* codes;
  int64_t bytes, blocks;
  Window window;
  int weight_low;
  uint8_t* to;
  int64_t place;
  uint32_t *places, *rests;
};

// A stretch of that list, whose places have the row in their upper half, and the sums [row][panel] that it corrects.
struct RowOutliers {
  const uint32_t *places, *rests;
  int64_t count;
  const uint8_t* weights;
  int64_t vectors;
  int32_t* sums;
  int64_t first_row;
};

struct Pairing {
  Multiplier paired, layers;  // the second adds to the sums
  int (*count_layers)(const uint8_t* block, Window);
  void (*clip_block)(uint8_t* block, Window, PairedColumns& totals, uint8_t* zeroed_layers);
  void (*gather_pairs)(const uint8_t* row, int64_t blocks, uint8_t* to);
  int64_t (*pair_row)(const RowPairing&);  // returns the length of its list
  void (*add_row_outliers)(const RowOutliers&);
};

}  // namespace oea::cpu
