#include "ops/cpu/driver.h"

#include <cstring>

#include "ops/cpu/bias.h"
#include "ops/cpu/codes.h"
#include "ops/cpu/packed_rows.h"
#include "ops/cpu/paired_rows.h"
#include "ops/cpu/panel_feed.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/prefetch.h"
#include "ops/cpu/streaming.h"
#include "ops/cpu/tiling.h"

namespace oea::cpu {
namespace {

// The sums of this many tiles go through the epilogue together.
constexpr int64_t kTilesPerStrip = 4;
// Few tiles go along k in stretches that stay in L1. Reading the panel from L2 for each would take the miss buffers
// that the prefetches need, and memory would idle.
constexpr int64_t kMostRowsInStretches = 64;
static_assert(kMostRowsInStretches >= kTilesPerStrip * kMaxTileRows);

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
      : job_(job),
        bias_(bias),
        rows_(rows),
        width_(job.kernels.panel),
        feed_(job.plan, job.weight, job.columns, job.multiplier, job.paired ? kBlockSteps : 1, job.kernels, scratch_) {
    tile_.sums_stride = width_;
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
      strip.rows = rows.size();
      strip.packed_row = first_row + rows.begin - rows_.first;
      strip.out_row = batch * batch_rows + rows.begin;
      run_panel(strip);
      column += strip.columns;
    }
    if (job_.sink.streams()) finish_streaming();
  }

 private:
  void run_panel(const Strip& all) {
    pairs_ = paired_ && paired_->pairs(all.panel);
    const Tiling tiling(all.rows, tile_height(all.rows));
    const bool in_stretches = (tiling.tiles > 1 || job_.weight.bases) && all.rows <= kMostRowsInStretches;
    const int64_t tiles_per_strip = in_stretches ? tiling.tiles : kTilesPerStrip;
    const auto for_strips = [&](auto visit) {
      for (int64_t tile = 0; tile < tiling.tiles; tile += tiles_per_strip) {
        const Span tiles{tile, std::min(tile + tiles_per_strip, tiling.tiles)};
        const int64_t row = tiling.first_row(tiles.begin);
        Strip strip = all;
        strip.rows = tiling.first_row(tiles.end) - row, strip.packed_row += row, strip.out_row += row;
        visit(strip, tiles);
      }
    };
    prefetch_columns(all);
    if (job_.given_sums) return for_strips([&](const Strip& strip, Span) { copy_sums(strip), finish(strip); });

    feed_.start_panel(all.panel, all.lane, all.rows, tiling.tiles, in_stretches);
    for (Span steps{0, 0}; steps.end < feed_.steps();) {
      steps = feed_.stretch_from(steps.end);
      const bool last = steps.end == feed_.steps();
      tile_.row_bytes = rows_.row_bytes;
      prefetch_share_ = feed_.start_stretch(steps, tile_);
      if (pairs_) paired_->adapt(tile_, all.panel, all.lane, steps.begin);
      for_strips([&](const Strip& strip, Span tiles) {
        if (last) job_.sink.prefetch(strip.out_row, strip.rows, strip.column, strip.columns);
        multiply(strip, steps.begin, tiling, tiles);
        if (last) finish(strip);
      });
    }
  }

  const Multiplier& multiplier() const { return pairs_ ? job_.kernels.pairing->paired : job_.multiplier; }

  // With groups, a tall tile takes a panel in two halves, which the hardware does not prefetch by itself.
  int64_t tile_height(int64_t rows) const {
    const int64_t tallest = multiplier().tile_rows;
    if (pairs_ && rows <= 4 * kTallestOfFewPaired) return kTallestOfFewPaired;
    return job_.plan.segmented && !job_.columns.chained && rows > 4 && rows <= tallest ? kTallestLoneTile : tallest;
  }

  int64_t per_column(const Strip& strip) const { return strip.panel * width_ + strip.lane; }
  int64_t per_segment(const Strip& strip) const { return strip.panel * job_.plan.segments * width_ + strip.lane; }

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

  void set_corrections(Pass& pass, const Strip& strip) const {
    pass.row_terms = rows_.terms + strip.packed_row;
    pass.column_zeros = advanced(job_.columns.zeros, per_column(strip));
    pass.row_zeros = advanced(rows_.zeros, strip.packed_row);
    pass.one_row_zero = rows_.one_zero;
    pass.column_sums = advanced(job_.columns.sums, per_column(strip));
    pass.column_bias = advanced(bias_.integers, strip.bias);
  }

  void finish(const Strip& strip) {
    const Columns& columns = job_.columns;
    const int64_t row = strip.packed_row, column = per_column(strip);
    const bool integers = job_.plan.integers && !job_.plan.segmented;
    if (paired_) {
      paired_->correct(reinterpret_cast<int32_t*>(sums_), {row, row + strip.rows}, strip.panel, strip.lane,
                       vectors_for(strip.columns, job_.kernels), feed_.stored());
    }
    pass_.rows = strip.rows, pass_.columns = strip.columns;
    pass_.from_type = integers ? Type::int32 : Type::float32;
    if (integers) set_corrections(pass_, strip);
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
      Pass to_floats{strip.rows, strip.columns, sums_, Type::int32, width_, sums_, Type::float32, width_};
      set_corrections(to_floats, strip);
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
  const int64_t width_;
  const bool any_row_rest_ = rows_.any_rest;
  Scratch scratch_;
  PanelFeed feed_;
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
