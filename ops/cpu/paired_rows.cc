#include "ops/cpu/paired_rows.h"

#include "ops/cpu/prefetch.h"
#include "ops/cpu/tiling.h"

namespace oea::cpu {
namespace {

// Shorter tiles wait for their weights anyway.
constexpr int64_t kLeastRows = 7;
// More would cost what pairing saves. Some rows may run ahead of that.
constexpr int64_t kOutliersPerBlock = 3, kRowsOfGrace = 8;
// What one block can write: each paired line in three rounds, and a whole vector after them.
constexpr int64_t kMostWrittenPerBlock = 3 * kGatheredBlock / 4 + 16;

}  // namespace

PairedRows::PairedRows(const PairedWeight& weight, const PackedRows& packed, Span rows, int64_t columns,
                       const Pairing& pairing, Arena& arena)
    : weight_(weight),
      pairing_(pairing),
      first_(rows.begin),
      count_(rows.size()),
      row_bytes_(packed.row_bytes + 64),
      gathered_bytes_(weight.blocks * kGatheredBlock + 64) {
  if (rows.size() >= kLeastRows && columns >= kLeastPairedColumns) pair(packed, arena);
  if (!weight.any_layer) return;
  gathered_ = arena.take<uint8_t>(rows.size(), gathered_bytes_);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    pairing.gather_pairs(packed.data + row * packed.row_bytes, weight.blocks,
                         gathered_ + (row - first_) * gathered_bytes_);
  }
}

void PairedRows::pair(const PackedRows& packed, Arena& arena) {
  const int span = 255 - (weight_.window.high - weight_.window.low);
  window_.low = std::clamp((packed.zeros ? packed.zeros[first_] : 0) - span / 2, -128, 127 - span);
  window_.high = window_.low + span;

  const auto allowed = [&](int64_t rows) {
    return std::min(count_, rows + kRowsOfGrace) * weight_.blocks * kOutliersPerBlock;
  };
  const int64_t room = allowed(count_) + weight_.blocks * kMostWrittenPerBlock;
  uint8_t* const codes = arena.take<uint8_t>(count_, row_bytes_);
  places_ = arena.take<uint32_t>(room), rests_ = arena.take<uint32_t>(room);
  starts_ = arena.take<int32_t>(count_ + 1);
  int64_t found = starts_[0] = 0;
  for (int64_t row = 0; row < count_; ++row) {
    found +=
        pairing_.pair_row({packed.data + (first_ + row) * packed.row_bytes, packed.row_bytes, weight_.blocks, window_,
                           weight_.window.low, codes + row * row_bytes_, row << 16, places_ + found, rests_ + found});
    if (found > allowed(row + 1)) return;
    starts_[row + 1] = static_cast<int32_t>(found);
  }
  codes_ = codes;
}

void PairedRows::adapt(Tile& tile, int64_t panel, int64_t lane, int64_t first_step) const {
  tile.row_bytes = row_bytes_;
  tile.blocks = std::min(tile.steps / kBlockSteps, weight_.blocks - first_step / kBlockSteps);
  tile.steps -= tile.blocks * kBlockSteps;
  tile.column_terms = weight_.panels[panel].columns->products + lane;
  tile.window_low = window_.low;
  if (!first_step) prefetch_for_reading(weight_.panels[panel].columns + 1, sizeof(PairedColumns));
}

void PairedRows::correct(int32_t* sums, Span rows, int64_t index, int64_t lane, int64_t vectors,
                         const uint8_t* weights) const {
  const int64_t first = rows.begin - first_;
  if (pairs(index)) {
    const int64_t start = starts_[first], count = starts_[first + rows.size()] - start;
    if (count) pairing_.add_row_outliers({places_ + start, rests_ + start, count, weights, vectors, sums, first});
  }
  const PairedWeight::Panel& panel = weight_.panels[index];
  if (!panel.layer_count) return;
  // These rows' share of the next panel's layers, if it has as many.
  const int64_t bytes = panel.layer_count * kLayerBytes, per_row = ceil_div(bytes, count_);
  prefetch_for_reading(panel.layers + bytes + first * per_row, rows.size() * per_row);
  Tile tile{};
  tile.rows = gathered_ + first * gathered_bytes_, tile.row_bytes = gathered_bytes_;
  tile.weights = panel.layers + 4 * lane;
  tile.sums = sums, tile.sums_stride = kMaxPanel;
  tile.steps = panel.layer_count, tile.layer_blocks = panel.layer_blocks;
  tile.column_terms = panel.columns->rests + lane;
  const Tiling tiling(rows.size(), pairing_.layers.tile_rows);
  run_tiles(pairing_.layers, tile, vectors, tiling, 0, tiling.tiles);
}

}  // namespace oea::cpu
