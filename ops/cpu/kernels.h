// The contract between the drivers and the vector code. A kernel neither allocates, schedules nor keeps state.
// Strides count elements unless a name says bytes.
#pragma once

#include "ops/spec/layers.h"

namespace oea::cpu {

// Weights lie in panels of Kernels::panel columns. A word holds four codes of one column along k, and the words of
// a panel's columns are adjacent. A step is two such lines of words, or one whose bytes each hold a nibble of both.
constexpr int kStep = 8;
constexpr int kMaxTileRows = 6, kMaxTileVectors = 4, kMaxPanel = 64;

// Prefetches slow a tile down, so a taller one than this covers at most half of a panel.
constexpr int kTallestLoneTile = 3;

// What turns stored codes into numbers.
struct Codebook {
  alignas(64) uint8_t high[128], low[128];  // bytes of the bfloat16 value of each 8-bit magnitude
  uint8_t nibbles[16];                      // the 8-bit code that each 4-bit code stands for
  const float* values;                      // of all 8-bit codes
  int mantissa_bits;                        // of FP8; 0 for HiFloat8
};

// What comes before each group in a packed row of activations.
struct GroupHeader {
  int32_t term;
  float scale;
};

// A few rows of activations times a few vectors of one panel's columns.
struct Tile {
  const uint8_t* rows;
  int64_t row_bytes;
  const uint8_t* weights;
  const Codebook* codebook;
  void* sums;  // int32 for integers without groups, else float
  int64_t sums_stride;
  int64_t steps;            // in the last group, or in all of k
  const uint8_t* prefetch;  // the tile fetches from here on, prefetch_bytes further for each line
  int64_t prefetch_bytes;
  bool resumes;  // whether `sums` holds those of the part of k before

  // With groups: sums = total over g of (dot + header.term * column_zero) * header.scale * column_scale.
  int64_t groups, group_steps;
  const int32_t* column_zeros;  // [group][panel]; null stands for ones
  const float* column_scales;   // the same
  bool chained;                 // floats only: each group instead makes sums = sums * column_scale + dot

  // For Pairing. A paired tile takes `blocks` and then `steps`; for a tile of layers, `steps` counts those.
  int64_t blocks;
  int32_t window_low;           // of the rows
  const int32_t* column_terms;  // PairedColumns' products, or its rests for layers
  const uint16_t* layer_blocks;
};

// One kind of arithmetic on one weight layout.
struct Multiplier {
  int tile_rows = 0;              // the tallest tile; 0 where the instruction set has no such multiplier
  Type row_type = Type::none;     // of packed activations: int8, int32 (pairs of int16), bfloat16 or float32
  int row_element_bytes = 0;      // per activation
  bool even_codes_first = false;  // a word holds its codes in the order 0, 2, 1, 3
  struct Size {
    void (*whole)(const Tile&) = nullptr;
    void (*in_groups)(const Tile&) = nullptr;
    void (*chained)(const Tile&) = nullptr;
  } tiles[kMaxTileRows][kMaxTileVectors];  // [rows - 1][vectors - 1]
};

// A step's operand as a pass sees it.
struct Operand {
  const void* data;
  Type type;
  int64_t row_stride;
  bool scalar;
};

struct BoundStep {
  Step::Kind kind;
  Operand first, second;
  bool centred = false;  // a quantize that adds no zero point, because the next step would subtract the same
};

// Takes a rectangle of values through registers, from one place to another or to the same place:
//   steps(((from + corrections + before) * column_scale + between) * row_scale + after)
// Any of the arrays may be null.
struct Pass {
  int64_t rows, columns;
  const void* from;
  Type from_type;  // int32, float32, int8 or uint8
  int64_t from_stride;
  void* to;
  Type to_type;  // int32 takes the corrected sums alone; int8 and uint8 need whole values in range
  int64_t to_stride;

  // Corrections of int32 sums: row_term * column_zero - row_zero * column_sum + column_bias. Null zeros of the
  // columns are ones.
  const int32_t *row_terms = nullptr, *column_zeros = nullptr, *row_zeros = nullptr, *column_sums = nullptr,
                *column_bias = nullptr;
  bool one_row_zero = false;
  const float *before = nullptr, *column_scales = nullptr, *between = nullptr, *row_scales = nullptr, *after = nullptr;
  bool scales_meet = false;            // multiply by row_scale * column_scale instead; needs both, and no `between`
  const float* out_offsets = nullptr;  // the chip's int8 output: rounded into nine bits before these are added

  bool streams = false;  // float32 goes past the cache; every row starts at a whole vector

  const BoundStep* steps = nullptr;
  int64_t step_count = 0;
  int64_t row = 0, column = 0;  // of the first value, within the steps' operands
};

// Codes of x / scale + offset, one to a byte, with a scale and offset for each group.
struct Encoding {
  Type format;
  const float* x;
  int64_t count, group;
  const float *scales, *offsets;  // offsets may be null
  uint8_t* codes;
  const uint8_t* prefetch;  // what the caller reads next, prefetch_bytes for each element
  int64_t prefetch_bytes;
};

struct Normalization {
  const float* x;
  int64_t rows, width;
  const float *scale, *bias;  // the bias may be null
  bool rms;
  float epsilon;
  float* y;
};

// One line of a packed panel after another, changed in place from plain codes to their stored form.
struct PanelCoding {
  uint8_t* lines;
  int64_t steps;
  uint8_t* stored;
  bool is_signed, nibbles, even_codes_first;
  int shift;      // added to each code
  int32_t* sums;  // per column, of the codes as given; may be null
};

// A stretch of a panel as FP4 codes and as E4M3 codes of their scaled values. A base holds the magnitudes that 0.5 and
// 0.75 become in one group of one column, in its low and its high byte.
struct ScaledNibbles {
  const uint8_t* nibbles;
  int64_t steps, group_steps;
  uint16_t* bases;  // [group][panel]
  uint8_t* codes;
};

// Rows of codes on their way to the tiles. Each group is padded with zeros to whole steps.
struct RowPacking {
  const uint8_t* codes;
  int64_t count, group;
  Type row_type;
  uint8_t* to;
  int64_t group_bytes;  // from one packed group to the next
  int64_t rows = 1, codes_stride = 0, row_bytes = 0;
};

// Rows of scores become exp(score * scale + mask - maximum), and `factors` what brings their sums to 1.
struct Softmax {
  float* scores;
  int64_t rows, columns, stride;
  float scale;
  const float* mask;
  int64_t mask_stride;
  float* factors;
};

// Products of operands that are rounded to bfloat16 first. Both functions write zeros up to a whole step along k.
struct Rounded {
  Multiplier multiplier;
  // Rows have room for whole vectors.
  void (*round_rows)(const float* from, int64_t stride, int64_t rows, int64_t length, uint8_t* to, int64_t row_bytes);
  void (*round_panel)(const float* from, int64_t stride, int64_t rows, int64_t columns, uint8_t* to);
};

struct Pairing;

struct Kernels {
  int lanes, panel;
  bool signed_weights;  // whether the 8-bit dot product reads weights as signed; activations always are

  Multiplier int8, int8_narrow;  // narrow: stored codes of at most 128
  const Pairing* pairing;        // null on processors that gain nothing by it
  Multiplier int4, fp4;
  Multiplier fp8, fp4_as_fp8;  // decode in registers; they take no code that is not finite
  Multiplier decoded, float32;
  bool decodes_hifloat8;  // whether fp8 takes that format too
  // Writes the weights that `decoded` reads.
  void (*decode_panel)(const uint8_t* panel, int64_t steps, bool nibbles, bool any_code, const Codebook&, void* to);
  void (*scale_nibbles)(const ScaledNibbles&);  // writes the codes
  void (*find_bases)(const ScaledNibbles&);     // writes the bases that give those codes, if any do

  // Packing. The first two write whole lines of a panel, with zeros where the source ends.
  void (*interleave_rows)(const uint8_t* from, int64_t row_bytes, int64_t rows, int64_t columns, int64_t lines,
                          uint8_t* to);
  void (*transpose_words)(const uint8_t* from, int64_t column_bytes, int64_t bytes, int64_t columns, int64_t lines,
                          uint8_t* to);
  void (*code_panel)(const PanelCoding&);
  void (*unpack_nibbles)(const uint8_t* from, int64_t bytes, const uint8_t* table, uint8_t* to);
  void (*map_nibbles)(const uint8_t* from, int64_t count, const uint8_t* table, uint8_t* to);
  void (*pack_nibbles)(const uint8_t* from, int64_t bytes, uint8_t* to);
  void (*byte_range)(const uint8_t* from, int64_t count, uint8_t flip, uint8_t keep, int* lowest, int* highest);
  void (*pack_integers)(const RowPacking&, int shift, int32_t* sums);  // sums: of each group's codes + shift
  void (*pack_floats)(const RowPacking&, const float* values, const float* factors);  // one for each group, or null
  void (*widen_zeros)(const int8_t* from, int64_t count, int32_t shift, int32_t* to);

  // After the product.
  void (*run_pass)(const Pass&);
  // Adds row_factors [row][group] times column_factors [group][panel] to whole vectors of sums [row][panel].
  void (*add_products)(float* sums, int64_t rows, int64_t columns, const float* row_factors,
                       const float* column_factors, int64_t groups);

  // Rows.
  void (*widen)(Type from_type, const void* from, int64_t count, const float* factors, float* to);

  // The transform of each `size` values of x * factors. The factors may be null, and `to` may be x.
  void (*hadamard)(const float* x, int64_t count, const float* factors, int64_t size, float* to);
  // Without `lowest`, `highest` gets the largest magnitude. A NaN reaches one of the two.
  void (*ranges)(const float* x, int64_t count, int64_t group, float* lowest, float* highest);
  void (*extend_ranges)(const float* x, int64_t count, float* lowest, float* highest);
  void (*encode)(const Encoding&);
  void (*normalize)(const Normalization&);

  // Attention.
  const Rounded* rounded;
  void (*softmax)(const Softmax&);

  void (*rotate)(const float* x, int64_t count, const float* cos, const float* sin, float* y);
  int64_t (*end_above)(const float* x, int64_t count, float floor);  // just past the last value not <= floor
};

}  // namespace oea::cpu
