// The activations of one run as the tiles read them: signed, padded, and with what is known of each row.
#pragma once

#include <atomic>

#include "ops/cpu/columns.h"
#include "ops/cpu/grid_reader.h"
#include "ops/cpu/quantizer.h"

namespace oea::cpu {

// A quantizer or codes.
struct RowSource {
  const Quantizer* quantizer;
  const uint8_t* codes;      // [row][k]
  const Prologue* prologue;  // if it has yet to write those codes
};

class PackedRows {
 public:
  // Makes room for these rows of x1, counted through its batches.
  PackedRows(const MatmulDescriptor& product, const Plan& plan, const Columns& columns, const Multiplier& multiplier,
             Inputs inputs, Span rows, const Kernels& kernels, Arena& arena);

  // Quantizes and packs in one pass. Threads may fill different rows at once.
  void fill(Span rows, const RowSource& source);

  // Where a step lies in a row; for the first one of a segment, where its header does.
  int64_t offset_of(int64_t step) const {
    return step * step_bytes_ + (header_bytes_ && step ? step / plan_.segment_steps() * header_bytes_ : 0);
  }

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
  // Of one row, by segment.
  struct Buffers {
    const int32_t* sums;
    float* scales;
  };

  int32_t term_of(int32_t sum) const {
    return static_cast<int32_t>(static_cast<uint32_t>(sum) * -static_cast<uint32_t>(shared_zero_));
  }
  void pack(Span rows, const uint8_t* codes, uint8_t* spare, int32_t* sums, float* factors);
  void find_factors(Span rows, float* factors);
  void describe(int64_t row, int64_t batch, int64_t line, const Buffers& buffers);
  void read_segments(const GridReader& grid, int64_t batch, int64_t line, float* to) const;
  void account_for_zero_points(int64_t row, int64_t batch, int64_t line, const Buffers& buffers);

  const MatmulDescriptor& product_;
  const Plan& plan_;
  const Kernels& kernels_;
  Type row_type_;
  int64_t step_bytes_, header_bytes_, segment_bytes_;
  int32_t shared_zero_;
  bool chained_;
  bool rows_alike_;  // in scale and zero point
  GridReader scale_, zero_point_;
};

}  // namespace oea::cpu
