// Brings the weights to the tiles: a stretch of k in one panel at a time, decoded if need be, with its groups'
// parameters.
#pragma once

#include "ops/cpu/columns.h"
#include "ops/cpu/partition.h"

namespace oea::cpu {

class PanelFeed {
 public:
  // Stretches are whole multiples of `unit_steps`.
  PanelFeed(const Plan& plan, const PackedWeight& weight, const Columns& columns, const Multiplier& multiplier,
            int64_t unit_steps, const Kernels& kernels, Arena& arena);

  // The panel counts through x2's batches. So many tiles, of so many rows in all, will take it from this lane on.
  void start_panel(int64_t panel, int64_t lane, int64_t rows, int64_t tiles, bool in_stretches);
  // The stretch that starts there.
  Span stretch_from(int64_t step) const {
    return {step, steps_ - step < stretch_ + stretch_ / 2 ? steps_ : step + stretch_};
  }
  // Sets all of a tile but its rows and sums. Returns each tile's share of the bytes to prefetch.
  int64_t start_stretch(Span steps, Tile& tile);

  int64_t steps() const { return steps_; }
  const uint8_t* stored() const { return stored_ + 4 * lane_; }

 private:
  void widen_segment_parameters();

  const Plan& plan_;
  const PackedWeight& weight_;
  const Columns& columns_;
  const Kernels& kernels_;
  const int64_t width_, steps_, step_bytes_;
  int64_t short_stretch_;
  uint8_t *expanded_ = nullptr, *decoded_ = nullptr;
  int32_t* wide_zeros_ = nullptr;
  float* wide_scales_ = nullptr;

  // Of the present panel.
  int64_t panel_ = 0, lane_ = 0, rows_ = 0, tiles_ = 0, stretch_ = 0;
  const uint8_t* stored_ = nullptr;
  const float* segment_scales_ = nullptr;
};

}  // namespace oea::cpu
