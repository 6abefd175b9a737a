// Covers some rows of one panel with tiles.
#pragma once

#include "ops/cpu/kernels.h"

namespace oea::cpu {

// Tiles of even height, since a short one left over would be bound by its loads. `tile` describes the first row.
// Each tile moves tile.prefetch on by `prefetch_share` bytes.
inline void run_tiles(const Multiplier& multiplier, Tile& tile, int64_t rows, int64_t vectors, int64_t tallest,
                      int64_t prefetch_share = 0) {
  for (int64_t tiles = ceil_div(rows, tallest); tiles; --tiles) {
    const int64_t height = rows == tiles * tallest ? tallest : ceil_div(rows, tiles);
    const Multiplier::Size& size = multiplier.tiles[height - 1][vectors - 1];
    (tile.groups ? size.in_groups : size.whole)(tile);
    rows -= height;
    tile.rows += height * tile.row_bytes;
    tile.sums = static_cast<float*>(tile.sums) + height * tile.sums_stride;
    tile.prefetch += prefetch_share;
  }
}

}  // namespace oea::cpu
