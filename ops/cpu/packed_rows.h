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

  // One task's memory.
  struct Buffers {
    uint8_t* codes;
    int32_t* sums;
    float* scales;
  };
  Buffers take_buffers(Arena& arena) const;

  // Takes a row's codes, which may be the buffers', once its scales and zero points are in their tensors. Threads
  // may pack different rows at once.
  void pack(int64_t row, const uint8_t* codes, const Buffers& buffers);

  int64_t count, row_bytes;
  uint8_t* data;

  // An array is null where it would change nothing.
  // [row]
  float* scales = nullptr;
  int32_t* terms = nullptr;  // minus the sum of the codes, times Columns::shared_zero; with segments, in their headers
  int32_t* zeros = nullptr;
  bool one_zero = false;
  // [row][segment]
  float* scaled_rests = nullptr;  // meets Columns::scaled_sums
  float* scaled_sums = nullptr;   // meets Columns::scaled_rests
  std::atomic<bool> any_rest{false};

 private:
  void read_segments(const GridReader& grid, int64_t batch, int64_t line, float* to) const;
  void account_for_zero_points(int64_t row, int64_t batch, int64_t line, const Buffers& buffers);

  const MatmulDescriptor& product_;
  const Plan& plan_;
  const Kernels& kernels_;
  Type row_type_;
  int64_t header_bytes_, segment_bytes_;
  int32_t shared_zero_;
  GridReader scale_, zero_point_;
};

}  // namespace oea::cpu
