#include "ops/cpu/panel_feed.h"

#include "ops/cpu/prefetch.h"

namespace oea::cpu {
namespace {

// L1 holds this much of the weights while the next stretch arrives.
constexpr int64_t kStretchBytes = 24 << 10;
// With one tile to a panel, weights are fetched this far ahead of their use.
constexpr int64_t kPrefetchDistance = 6144;

}  // namespace

PanelFeed::PanelFeed(const Plan& plan, const PackedWeight& weight, const Columns& columns, const Multiplier& multiplier,
                     int64_t unit_steps, const Kernels& kernels, Arena& arena)
    : plan_(plan),
      weight_(weight),
      columns_(columns),
      kernels_(kernels),
      width_(kernels.panel),
      steps_(plan.steps()),
      step_bytes_((weight.nibbles ? 4 : 8) * width_) {
  int64_t read_bytes = step_bytes_;  // of a step, by the tiles
  if (weight.bases) expanded_ = arena.take<uint8_t>(steps_, read_bytes = 2 * step_bytes_);
  if (&multiplier == &kernels.decoded)
    decoded_ = arena.take<uint8_t>(steps_, read_bytes = kStep * width_ * multiplier.row_element_bytes);
  if (columns.segment_zeros) wide_zeros_ = arena.take<int32_t>(plan.segments, width_);
  if (columns.segment_scale_type != Type::float32) wide_scales_ = arena.take<float>(plan.segments, width_);
  const int64_t unit = plan.segmented ? plan.segment_steps() : weight.bases ? weight.base_steps : unit_steps;
  short_stretch_ = std::max<int64_t>(kStretchBytes / (read_bytes * unit), 1) * unit;
}

void PanelFeed::start_panel(int64_t panel, int64_t lane, int64_t rows, int64_t tiles, bool in_stretches) {
  panel_ = panel, lane_ = lane, rows_ = rows, tiles_ = tiles;
  stretch_ = in_stretches ? std::min(short_stretch_, steps_) : steps_;
  stored_ = weight_.codes + panel * weight_.panel_bytes;
  widen_segment_parameters();
}

int64_t PanelFeed::start_stretch(Span steps, Tile& tile) {
  const uint8_t* const stored = stored_ + steps.begin * step_bytes_;
  const uint8_t* codes = stored;
  if (expanded_) {
    kernels_.scale_nibbles(
        {stored, steps.size(), weight_.base_steps, weight_.bases_at(panel_, steps.begin), expanded_});
    codes = expanded_;
  }
  if (decoded_) {
    kernels_.decode_panel(codes, steps.size(), weight_.nibbles && !expanded_, weight_.any_code, weight_.codebook,
                          decoded_);
    codes = decoded_;
  }
  tile.weights = codes + 4 * lane_;
  tile.codebook = &weight_.codebook;
  tile.steps = steps.size();
  tile.resumes = steps.begin > 0;

  // The tiles of this stretch each fetch their share of the next one. A prefetch past the end does no harm.
  const bool in_place = codes == stored;
  tile.prefetch = stored + (tiles_ == 1 && in_place ? kPrefetchDistance : stretch_ * step_bytes_);
  tile.prefetch_bytes = ceil_div(!in_place && weight_.nibbles ? 32 : 64, tiles_);
  // The hardware prefetches a lone tile's plain bytes best by itself, and a tall tile would leave gaps.
  const bool plain_bytes = plan_.integers && !plan_.segmented && !weight_.nibbles;
  if (tiles_ == 1 && (plain_bytes || (rows_ > kTallestLoneTile && !expanded_)))
    tile.prefetch = tile.weights, tile.prefetch_bytes = 0;

  if (plan_.segmented) {
    tile.group_steps = plan_.segment_steps();
    tile.groups = ceil_div(steps.size(), tile.group_steps);
    tile.steps -= (tile.groups - 1) * tile.group_steps;
    tile.chained = columns_.chained;
    const int64_t first = steps.begin / tile.group_steps * width_ + lane_;
    tile.column_zeros = wide_zeros_ ? wide_zeros_ + first : nullptr;
    tile.column_scales = segment_scales_ ? segment_scales_ + first : nullptr;
  }
  return steps.size() * step_bytes_ / tiles_;
}

// Scales and zero points stay narrow in memory, and are widened once for all the tiles of a panel.
void PanelFeed::widen_segment_parameters() {
  const int64_t count = plan_.segments * width_, start = panel_ * count;
  if (columns_.segment_zeros) {
    kernels_.widen_zeros(columns_.segment_zeros + start, count, columns_.zero_shift, wide_zeros_);
    prefetch_for_reading(columns_.segment_zeros + start + count, count);
  }
  if (!columns_.segment_scales) return;
  const int64_t bytes = bit_width(columns_.segment_scale_type) / 8;
  const uint8_t* stored = columns_.segment_scales + start * bytes;
  if (wide_scales_) kernels_.widen(columns_.segment_scale_type, stored, count, nullptr, wide_scales_);
  segment_scales_ = wide_scales_ ? wide_scales_ : reinterpret_cast<const float*>(stored);
  prefetch_for_reading(stored + count * bytes, count * bytes);
}

}  // namespace oea::cpu
