// One head's keys or values as the right-hand side of attention's products, packed like any weight.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/kernels.h"

namespace oea::cpu {

// Rows of float32 values, or of int8 codes with their scale and zero point.
struct Rows {
  const uint8_t* data;
  int64_t stride_bytes;
  bool quantized = false;
  float scale = 1;
  int32_t zero = 0;
};

class HeadMatrix {
 public:
  // A k x n matrix, for up to `most_rows` rows at a time. `type` is that of both operands: int8, float32 or bfloat16.
  HeadMatrix(int64_t k, int64_t n, Type type, int64_t most_rows, const Kernels& kernels, Arena& arena);

  void pack_columns(const Rows& keys);  // each of the n rows is a column
  void pack_rows(const Rows& values);   // quantized ones are dequantized unless the matrix is of integers

  // The first `columns` columns of left x matrix, in whole vectors. Float rows are read to the first whole step from
  // `depth` on, and the rest of k is left out. Integer rows, unsigned if so marked, are read whole.
  // The pass that it returns makes the values of those sums, which for floats is nothing.
  Pass multiply(const Rows& left, bool is_unsigned, int64_t rows, int64_t depth, int64_t columns, float* out,
                int64_t out_stride);

 private:
  Rows round_rows(const Rows& floats, int64_t count, int64_t length);
  void code_panels(const Rows& source);

  const Kernels& kernels_;
  const Multiplier& multiplier_;
  int64_t k_, n_, steps_, width_, panel_bytes_;
  bool integers_, rounded_;
  uint8_t* panels_;
  int64_t row_bytes_ = 0;
  uint8_t* packed_rows_ = nullptr;  // unless floats are read in place

  // For integers.
  int shift_ = 0;
  int32_t row_zero_ = 0;
  Rows source_{};
  int32_t *column_sums_ = nullptr, *row_terms_ = nullptr;
  float* row_scales_ = nullptr;
};

}  // namespace oea::cpu
