// One task's packed rows made ready for a PairedWeight, and the corrections that make their sums exact.
#pragma once

#include "ops/cpu/packed_rows.h"
#include "ops/cpu/paired_weight.h"

namespace oea::cpu {

class PairedRows {
 public:
  // `rows` counts from the first of `packed`. They will meet so many columns.
  PairedRows(const PairedWeight& weight, const PackedRows& packed, Span rows, int64_t columns, const Pairing& pairing,
             Arena& arena);

  // Whether paired tiles serve this panel. Otherwise plain ones do, on the packed rows.
  bool pairs(int64_t panel) const { return codes_ && weight_.panels[panel].columns; }

  // Turns a plain tile that starts at this lane of a panel, and at the start of a block, into a paired one.
  void adapt(Tile& tile, int64_t panel, int64_t lane, int64_t first_step) const;
  const uint8_t* row(int64_t index) const { return codes_ + (index - first_) * row_bytes_; }

  // Adds what clipping took from the rows and from the weights, which start at that lane, to sums [row][panel].
  void correct(int32_t* sums, Span rows, int64_t panel, int64_t lane, int64_t vectors, const uint8_t* weights) const;

 private:
  void pair(const PackedRows& packed, Arena& arena);

  const PairedWeight& weight_;
  const Pairing& pairing_;
  int64_t first_, count_, row_bytes_, gathered_bytes_;
  Window window_{};
  uint8_t *codes_ = nullptr, *gathered_ = nullptr;
  uint32_t *places_ = nullptr, *rests_ = nullptr;
  int32_t* starts_ = nullptr;  // of each row's outliers
};

}  // namespace oea::cpu
