// How the shape of a scale or zero point lays its values over an operand of QuantMatmulV5.
#pragma once

#include "ops/spec/quant_matmul.h"

namespace oea {

// x1 or x2, with its storage undone. Any size may be unknown.
struct Matrix {
  bool is_x1 = false;
  bool transposed = false;
  Shape batch;
  int64_t lines = 0, k = 0;
  int64_t block_lines = 0, block_k = 0;  // from group_size; 0 is derived
};

// A scale or zero point whose axes have been told apart, before the length of a group is known.
struct Layout {
  const char* name = nullptr;
  const Shape* shape = nullptr;
  Grid grid;
  int64_t groups = 1;  // stored along k; pairs of them when paired
  bool paired = false;

  // The group length that the shape alone implies: 0 for none, or unknown.
  int64_t derived_group_length(int64_t k) const;
  // Checks the number of groups. A length of 0 stands for all of k.
  Grid over_groups(int64_t k, int64_t group_length) const;
};

// Whether this is the MX layout, which keeps the scales of two groups side by side.
bool is_paired(Type type, const Shape& shape);

// `slot` may be absent. An E8M0 scale must already be called float8_e8m0fnu in `type`.
Layout lay_out(Inputs inputs, int slot, Type type, const Matrix& matrix);

}  // namespace oea
