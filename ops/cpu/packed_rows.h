// The activations of one run as the tiles read them: signed, padded, and with what is known of each row.
#pragma once

#include <atomic>

#include "ops/cpu/columns.h"
#include "ops/cpu/grid_reader.h"

namespace oea::cpu {

class PackedRows {
 public:
  PackedRows(const MatmulDescriptor& product, const Plan& plan, const Columns& columns, const Multiplier& multiplier,
             Inputs inputs, const Kernels& kernels, Arena& arena);

  // Takes a row's codes, once its scales and zero points are in their tensors. `buffer` has room for k bytes, and
  // may be where the codes are. Threads may pack different rows at once.
  void pack(int64_t row, const uint8_t* codes, uint8_t* buffer);

  int64_t count, row_bytes;
  uint8_t* data;

  // An array is null where it would change nothing.
  // [row]
  float* scales = nullptr;
  int32_t* zeros = nullptr;
  bool one_zero = false;
  // [row][segment]
  int32_t* terms = nullptr;  // minus the sum of the codes, times Columns::shared_zero
  float* segment_scales = nullptr;
  float* scaled_rests = nullptr;  // meets Columns::scaled_sums
  float* scaled_sums = nullptr;   // meets Columns::scaled_rests
  std::atomic<bool> any_rest{false};

 private:
  void read_segments(const GridReader& grid, int64_t batch, int64_t line, float* to) const;
  void pack_integers(int64_t row, int64_t batch, int64_t line, const uint8_t* codes, uint8_t* buffer);

  const MatmulDescriptor& product_;
  const Plan& plan_;
  const Kernels& kernels_;
  Type row_type_;
  int32_t shared_zero_;
  GridReader scale_, zero_point_;
};

}  // namespace oea::cpu
