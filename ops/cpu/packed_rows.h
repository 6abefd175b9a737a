// The activations of one run as the tiles read them: signed, padded, and with what is known of each row.
#pragma once

#include <atomic>

#include "ops/cpu/columns.h"
#include "ops/cpu/grid_reader.h"
#include "ops/cpu/quantizer.h"

namespace oea::cpu {

// One of the two is null.
struct RowSource {
  const Quantizer* quantizer;
  const uint8_t* codes;  // [row][k]
};

class PackedRows {
 public:
  // Makes room for these rows of x1, counted through its batches.
  PackedRows(const MatmulDescriptor& product, const Plan& plan, const Columns& columns, const Multiplier& multiplier,
             Inputs inputs, Span rows, const Kernels& kernels, Arena& arena);

  // Quantizes and packs in one pass. Threads may fill different rows at once.
  void fill(Span rows, const RowSource& source);

  int64_t first, row_bytes;  // the arrays start at row `first`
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
  struct Buffers {
    uint8_t* codes;
    int32_t* sums;
    float* scales;
  };

  void pack(int64_t row, int64_t batch, int64_t line, const uint8_t* codes, const Buffers& buffers);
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
