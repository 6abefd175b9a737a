// Covers some rows of one panel with tiles.
#pragma once

#include "ops/cpu/kernels.h"

namespace oea::cpu {

// Tiles of even height, since a short one left over would be bound by its loads.
struct Tiling {
  Tiling(int64_t rows, int64_t tallest) : tiles(ceil_div(rows, tallest)), height(rows / tiles), taller(rows % tiles) {}

  int64_t first_row(int64_t tile) const { return tile * height + std::min(tile, taller); }

  int64_t tiles, height;
  int64_t taller;  // the first so many have one row more
};

inline int64_t vectors_for(int64_t columns, const Kernels& kernels) {
  return (columns + kernels.lanes - 1) >> __builtin_ctz(kernels.lanes);
}

// Runs the tiles from `first` up to `end`. `tile` describes the first one's rows.
// Each tile moves tile.prefetch on by `prefetch_share` bytes.
inline void run_tiles(const Multiplier& multiplier, Tile& tile, int64_t vectors, const Tiling& tiling, int64_t first,
                      int64_t end, int64_t prefetch_share = 0) {
  for (int64_t index = first; index < end; ++index) {
    const int64_t height = tiling.height + (index < tiling.taller);
    const Multiplier::Size& size = multiplier.tiles[height - 1][vectors - 1];
    (!tile.groups ? size.whole : tile.chained ? size.chained : size.in_groups)(tile);
    tile.rows += height * tile.row_bytes;
    tile.sums = static_cast<float*>(tile.sums) + height * tile.sums_stride;
    tile.prefetch += prefetch_share;
  }
}

}  // namespace oea::cpu
