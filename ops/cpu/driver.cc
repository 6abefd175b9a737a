#include "ops/cpu/driver.h"

#include <cstring>

#include "ops/cpu/bias.h"
#include "ops/cpu/codes.h"
#include "ops/cpu/packed_rows.h"
#include "ops/cpu/paired_rows.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/prefetch.h"
#include "ops/cpu/tiling.h"

namespace oea::cpu {
namespace {

// The sums of this many tiles go through the epilogue together.
constexpr int64_t kTilesPerStrip = 4;
// Few tiles go along k in stretches that stay in L1. Reading the panel from L2 for each would take the miss buffers
// that the prefetches need, and memory would idle.
constexpr int64_t kMostRowsInStretches = 64, kStretchBytes = 24 << 10;
static_assert(kMostRowsInStretches >= kTilesPerStrip * kMaxTileRows);
// With one tile to a panel, weights are fetched this far ahead of their use.
constexpr int64_t kPrefetchDistance = 6144;

template <class Element>
Element* advanced(Element* array, int64_t index) {
  return array ? array + index : nullptr;
}

// The batch of an operand that broadcasts to batch `index` of the output.
int64_t operand_batch(const Shape& own, const Shape& out, int64_t index) {
  int64_t result = 0, stride = 1;
  for (int axis = -1; axis >= -own.rank(); --axis) {
    if (own[axis] != 1) result += index % out[axis] * stride;
    stride *= own[axis];
    index /= out[axis];
  }
  return result;
}

// Some rows of some columns of one panel.
struct Strip {
  int64_t rows, columns;
  int64_t packed_row, out_row, column;
  int64_t panel, lane;  // the panel counts through x2's batches, and the lane within the panel
  int64_t bias;
};

class Worker {
 public:
  Worker(const Multiplication& job, const Bias& bias, const PackedRows& rows)
      : job_(job), bias_(bias), rows_(rows), width_(job.kernels.panel) {
    if (&job.multiplier == &job.kernels.decoded) {
      decoded_ = scratch_.take<uint8_t>(job.plan.steps(), kStep * width_ * job.multiplier.row_element_bytes);
    }
    if (job.columns.segment_zeros) wide_zeros_ = scratch_.take<int32_t>(job.plan.segments, width_);
    if (job.columns.segment_scale_type != Type::float32) wide_scales_ = scratch_.take<float>(job.plan.segments, width_);
    stretch_steps_ = steps_in_a_stretch();
  }

  void run(int64_t batch, int64_t batch_rows, Span rows, Span columns) {
    const MatmulDescriptor& product = job_.product;
    const int64_t first_row = operand_batch(product.x1.batch, product.batch, batch) * product.m;
    const int64_t first_panel = operand_batch(product.x2.batch, product.batch, batch) * job_.weight.panels;
    Scratch scratch;
    if (job_.paired) {
      const Span packed{first_row + rows.begin - rows_.first, first_row + rows.end - rows_.first};
      paired_.emplace(*job_.paired, rows_, packed, columns.size(), *job_.kernels.pairing, scratch);
    }
    for (int64_t column = columns.begin; column < columns.end;) {
      Strip strip{};
      strip.column = column;
      strip.panel = first_panel + column / width_;
      strip.lane = column % width_;
      strip.columns = std::min(width_ - strip.lane, columns.end - column);
      strip.bias = batch * bias_.batch_stride + column;
      pairs_ = paired_ && paired_->pairs(strip.panel);
      const Tiling tiling(rows.size(), tile_height(rows.size()));
      const bool in_stretches = tiling.tiles > 1 && rows.size() <= kMostRowsInStretches && !job_.given_sums;
      const int64_t tiles_per_strip = in_stretches ? tiling.tiles : kTilesPerStrip;
      const int64_t stretch = in_stretches ? stretch_steps_ : steps_;
      if (!job_.given_sums) widen_segment_parameters(strip);
      prefetch_columns(strip);
      for (int64_t step = 0, end; step < steps_; step = end) {
        end = steps_ - step < stretch + stretch / 2 ? steps_ : step + stretch;
        if (!job_.given_sums) start_stretch(strip, {step, end}, stretch, rows.size(), tiling.tiles);
        for (int64_t tile = 0; tile < tiling.tiles; tile += tiles_per_strip) {
          const Span tiles{tile, std::min(tile + tiles_per_strip, tiling.tiles)};
          const int64_t row = rows.begin + tiling.first_row(tiles.begin);
          strip.rows = rows.begin + tiling.first_row(tiles.end) - row;
          strip.packed_row = first_row + row - rows_.first;
          strip.out_row = batch * batch_rows + row;
          if (end == steps_) job_.sink.prefetch(strip.out_row, strip.rows, column, strip.columns);
          job_.given_sums ? copy_sums(strip) : multiply(strip, step, tiling, tiles);
          if (end == steps_) finish(strip);
        }
      }
      column += strip.columns;
    }
  }

 private:
  const Multiplier& multiplier() const { return pairs_ ? job_.kernels.pairing->paired : job_.multiplier; }

  // With groups, a tall tile takes a panel in two halves, which the hardware does not prefetch by itself.
  int64_t tile_height(int64_t rows) const {
    const int64_t tallest = multiplier().tile_rows;
    if (pairs_ && rows <= 4 * kTallestOfFewPaired) return kTallestOfFewPaired;
    return job_.plan.segmented && rows > 4 && rows <= tallest ? kTallestLoneTile : tallest;
  }

  int64_t per_column(const Strip& strip) const { return strip.panel * width_ + strip.lane; }
  int64_t per_segment(const Strip& strip) const { return strip.panel * job_.plan.segments * width_ + strip.lane; }

  const uint8_t* stored_weights(const Strip& strip) const {
    return job_.weight.codes + strip.panel * job_.weight.panel_bytes;
  }

  // As many whole segments or blocks as L1 holds while the next ones arrive.
  int64_t steps_in_a_stretch() const {
    const int64_t unit = job_.plan.segmented ? job_.plan.segment_steps() : job_.paired ? kBlockSteps : 1;
    const int64_t bytes = decoded_ ? kStep * width_ * job_.multiplier.row_element_bytes : step_bytes_;
    return std::max<int64_t>(kStretchBytes / bytes / unit, 1) * unit;
  }

  void start_stretch(const Strip& strip, Span steps, int64_t usual_steps, int64_t rows, int64_t tiles) {
    const PackedWeight& weight = job_.weight;
    const Plan& plan = job_.plan;
    const uint8_t* stored = stored_weights(strip) + steps.begin * step_bytes_;
    if (decoded_)
      job_.kernels.decode_panel(stored, steps.size(), weight.nibbles, weight.any_code, weight.codebook, decoded_);
    tile_.weights = (decoded_ ? decoded_ : stored) + 4 * strip.lane;
    tile_.row_bytes = rows_.row_bytes;
    tile_.codebook = &weight.codebook;
    tile_.sums_stride = width_;
    tile_.steps = steps.size();
    tile_.resumes = steps.begin > 0;

    // The tiles of this stretch each fetch their share of the next one. A prefetch past the end does no harm.
    tile_.prefetch =
        stored + (tiles == 1 && !decoded_ ? kPrefetchDistance : std::min(usual_steps, steps_) * step_bytes_);
    tile_.prefetch_bytes = ceil_div(decoded_ && weight.nibbles ? 32 : 64, tiles);
    prefetch_share_ = steps.size() * step_bytes_ / tiles;
    // The hardware prefetches a lone tile's plain bytes best by itself, and a tall tile would leave gaps.
    const bool plain_bytes = plan.integers && !plan.segmented && !weight.nibbles;
    if (tiles == 1 && (plain_bytes || rows > kTallestLoneTile))
      tile_.prefetch = tile_.weights, tile_.prefetch_bytes = 0;

    if (pairs_) paired_->adapt(tile_, strip.panel, strip.lane, steps.begin);
    if (!plan.segmented) return;
    tile_.group_steps = std::max<int64_t>(plan.segment_steps(), 1);
    tile_.groups = ceil_div(steps.size(), tile_.group_steps);
    tile_.steps -= (tile_.groups - 1) * tile_.group_steps;
    const int64_t first = steps.begin / tile_.group_steps * width_ + strip.lane;
    tile_.column_zeros = advanced(wide_zeros_, first);
    tile_.column_scales = advanced(segment_scales_, first);
  }

  // The weights drive these out of the cache between runs.
  void prefetch_columns(const Strip& strip) const {
    const Columns& columns = job_.columns;
    const auto fetch = [&](const auto* values, int64_t first) {
      if (values) prefetch_for_reading(values + first, strip.columns * sizeof *values);
    };
    const int64_t first = per_column(strip);
    fetch(columns.scales, first), fetch(columns.sums, first), fetch(columns.zeros, first);
    fetch(bias_.integers, strip.bias), fetch(bias_.after, strip.bias);
    job_.sink.prefetch_columns(strip.column, strip.columns);
  }

  // Scales and zero points stay narrow in memory, and are widened once for all the tiles of a panel.
  void widen_segment_parameters(const Strip& strip) {
    const Columns& columns = job_.columns;
    const int64_t count = job_.plan.segments * width_, start = strip.panel * count;
    if (columns.segment_zeros) {
      job_.kernels.widen_zeros(columns.segment_zeros + start, count, columns.zero_shift, wide_zeros_);
      prefetch_for_reading(columns.segment_zeros + start + count, count);
    }
    if (!columns.segment_scales) return;
    const int64_t bytes = bit_width(columns.segment_scale_type) / 8;
    const uint8_t* stored = columns.segment_scales + start * bytes;
    if (wide_scales_) job_.kernels.widen(columns.segment_scale_type, stored, count, nullptr, wide_scales_);
    segment_scales_ = wide_scales_ ? wide_scales_ : reinterpret_cast<const float*>(stored);
    prefetch_for_reading(stored + count * bytes, count * bytes);
  }

  void multiply(const Strip& strip, int64_t first_step, const Tiling& tiling, Span tiles) {
    const int64_t row = strip.packed_row, vectors = vectors_for(strip.columns, job_.kernels);
    tile_.rows = (pairs_ ? paired_->row(row) : rows_.data + row * rows_.row_bytes) + rows_.offset_of(first_step);
    tile_.sums = sums_;
    run_tiles(multiplier(), tile_, vectors, tiling, tiles.begin, tiles.end, prefetch_share_);
  }

  void copy_sums(const Strip& strip) {
    std::memset(sums_, 0, sizeof sums_);
    for (int64_t r = 0; r < strip.rows; ++r) {
      std::memcpy(sums_ + r * width_, job_.given_sums + (strip.out_row + r) * job_.plan.n + strip.column,
                  strip.columns * sizeof(int32_t));
    }
  }

  void finish(const Strip& strip) {
    const Columns& columns = job_.columns;
    const int64_t row = strip.packed_row, column = per_column(strip);
    const bool integers = job_.plan.integers && !job_.plan.segmented;
    if (paired_) {
      paired_->correct(reinterpret_cast<int32_t*>(sums_), {row, row + strip.rows}, strip.panel, strip.lane,
                       vectors_for(strip.columns, job_.kernels), stored_weights(strip) + 4 * strip.lane);
    }
    pass_.rows = strip.rows, pass_.columns = strip.columns;
    pass_.from_type = integers ? Type::int32 : Type::float32;
    if (integers) {
      pass_.row_terms = rows_.terms + row;
      pass_.column_zeros = advanced(columns.zeros, column);
      pass_.row_zeros = advanced(rows_.zeros, row);
      pass_.one_row_zero = rows_.one_zero;
      pass_.column_sums = advanced(columns.sums, column);
      pass_.column_bias = advanced(bias_.integers, strip.bias);
    }
    if (any_row_rest_ || columns.scaled_rests) subtract_rests(strip);
    pass_.before = advanced(bias_.before, strip.bias);
    pass_.column_scales = advanced(columns.scales, column);
    pass_.between = advanced(columns.between, column);
    pass_.row_scales = advanced(rows_.scales, row);
    // No chip writes float32 from integers, so that form rounds as ONNX's MatMulInteger chain does.
    pass_.scales_meet =
        integers && job_.product.out.type == Type::float32 && columns.scales && rows_.scales && !columns.between;
    pass_.after = advanced(bias_.after, strip.bias);
    pass_.out_offsets = advanced(columns.out_offsets, column);
    job_.sink.receive(pass_, strip.out_row, strip.column);
    job_.kernels.run_pass(pass_);
  }

  // The parts of the zero points that integer arithmetic did not take.
  void subtract_rests(const Strip& strip) {
    if (pass_.from_type == Type::int32) {
      Pass to_floats = pass_;
      to_floats.before = to_floats.column_scales = to_floats.between = to_floats.row_scales = to_floats.after = nullptr;
      to_floats.to = sums_, to_floats.to_type = Type::float32, to_floats.to_stride = width_;
      to_floats.scales_meet = false, to_floats.step_count = 0;
      job_.kernels.run_pass(to_floats);
      pass_.from_type = Type::float32;
    }
    const int64_t segments = job_.plan.segments;
    const auto add = [&](const float* of_rows, const float* of_columns) {
      job_.kernels.add_products(sums_, strip.rows, strip.columns, of_rows + strip.packed_row * segments,
                                of_columns + per_segment(strip), segments);
    };
    if (any_row_rest_) add(rows_.scaled_rests, job_.columns.scaled_sums);
    if (job_.columns.scaled_rests) add(rows_.scaled_sums, job_.columns.scaled_rests);
  }

  const Multiplication& job_;
  const Bias& bias_;
  const PackedRows& rows_;
  const int64_t width_, steps_ = job_.plan.steps(), step_bytes_ = (job_.weight.nibbles ? 4 : 8) * width_;
  int64_t stretch_steps_;
  const bool any_row_rest_ = rows_.any_rest;
  Scratch scratch_;
  uint8_t* decoded_ = nullptr;
  int32_t* wide_zeros_ = nullptr;
  float* wide_scales_ = nullptr;
  const float* segment_scales_ = nullptr;  // of this panel
  std::optional<PairedRows> paired_;
  bool pairs_ = false;  // in this panel
  Tile tile_{};
  int64_t prefetch_share_ = 0;
  alignas(64) float sums_[kMostRowsInStretches * kMaxPanel];
  Pass pass_{0, 0, sums_, Type::none, width_, nullptr, Type::none, 0};
};

}  // namespace

const Multiplier& multiplier_for(const Plan& plan, const PackedWeight& weight, int64_t rows, const Kernels& kernels) {
  if (plan.integers) return *weight.multiplier;
  // Decoding to bfloat16 is cheap enough to repeat for a few tiles.
  const int most_tiles = kernels.decoded.row_type == Type::bfloat16 ? 3 : 1;
  return weight.multiplier && rows <= most_tiles * weight.multiplier->tile_rows ? *weight.multiplier : kernels.decoded;
}

void Multiplication::run(RowSource source, Threads& threads) const {
  Scratch scratch;
  const Bias bias(product, plan, inputs, kernels, scratch);
  if (!source.quantizer) source.codes = activation_codes(product, inputs, kernels, scratch);
  // Batches that share their weight and bias are just more rows.
  const bool flat = product.x2.batch.count() == 1 && !bias.batch_stride;
  const int64_t all_rows = product.x1.batch.count() * product.m;
  const int64_t batches = flat ? 1 : product.batch.count(), batch_rows = flat ? all_rows : product.m;
  const ProductSize size{batch_rows,    plan.n,       plan.k, plan.k * multiplier.row_element_bytes,
                         kernels.lanes, kernels.panel};
  const Partition partition(size, batches >= 4 * threads.count() ? 1 : threads.count());
  const int64_t blocks = partition.tasks();

  // A task that has whole rows packs them itself, so they never leave its core.
  if (flat && partition.columns(0).size() == plan.n) {
    return parallel_for(threads, blocks, [&](int64_t block) {
      Scratch own;
      const Span span = partition.rows(block);
      PackedRows rows(product, plan, columns, multiplier, inputs, span, kernels, own);
      rows.fill(span, source);
      Worker(*this, bias, rows).run(0, batch_rows, span, {0, plan.n});
    });
  }

  PackedRows rows(product, plan, columns, multiplier, inputs, {0, all_rows}, kernels, scratch);
  const bool cheap = !source.quantizer && !source.prologue && plan.integers;
  parallel_spans(threads, all_rows, cheap ? plan.k / 4 : plan.k, [&](Span span) { rows.fill(span, source); });
  const auto run_blocks = [&](Span span) {
    Worker worker(*this, bias, rows);
    for (int64_t i = span.begin; i < span.end; ++i) {
      worker.run(i / blocks, batch_rows, partition.rows(i % blocks), partition.columns(i % blocks));
    }
  };
  if (blocks == 1) return parallel_spans(threads, batches, batch_rows * plan.n * (1 + plan.k / 128), run_blocks);
  parallel_for(threads, batches * blocks, [&](int64_t i) { run_blocks({i, i + 1}); });
}

}  // namespace oea::cpu
