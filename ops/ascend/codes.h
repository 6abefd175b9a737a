// Rearranges a matrix of 8-bit or 4-bit codes on the host.
#pragma once

#include "ops/spec/tensor.h"

namespace oea::ascend {

struct CodeLayout {
  Type format;
  bool nz;

  int64_t count(int64_t rows, int64_t columns) const {
    return nz ? round_up(rows, 16) * round_up(columns, 32) : rows * columns;
  }
};

// Copies matrix `index` of a stack of (rows, columns) ones. On the way to int8, uint8 loses 128 and uint4 loses 8.
// A 4-bit target has an even number of codes.
void copy_codes(const void* stack, CodeLayout from, int64_t index, int64_t rows, int64_t columns, bool transpose,
                CodeLayout to, void* target);

}  // namespace oea::ascend
