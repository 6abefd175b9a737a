#include "ops/cpu/packed_rows.h"

#include <cstring>

#include "ops/cpu/codes.h"
#include "ops/cpu/prefetch.h"

namespace oea::cpu {
namespace {

bool is_shared(const Grid& grid) { return !grid.line_stride && !grid.batch_stride; }

}  // namespace

PackedRows::PackedRows(const MatmulDescriptor& product, const Plan& plan, const Columns& columns,
                       const Multiplier& multiplier, Inputs inputs, Span rows, const Kernels& kernels, Arena& arena)
    : first(rows.begin),
      product_(product),
      plan_(plan),
      kernels_(kernels),
      row_type_(multiplier.row_type),
      step_bytes_(kStep * multiplier.row_element_bytes),
      header_bytes_(plan.segmented ? sizeof(GroupHeader) : 0),
      segment_bytes_(header_bytes_ + plan.segment_steps() * step_bytes_),
      shared_zero_(columns.shared_zero),
      chained_(columns.chained),
      rows_alike_(!plan.segmented && !columns.scaled_rests && is_shared(product.x1.scale) &&
                  is_shared(product.x1.zero_point)),
      scale_(product.x1.scale, inputs, 1),
      zero_point_(product.x1.zero_point, inputs, 0) {
  row_bytes = round_up(plan.segments * header_bytes_ + plan.steps() * step_bytes_, 64);
  if (row_bytes % 2048 == 0) row_bytes += 64;  // or a tile's rows would crowd the same cache sets
  const int64_t count = rows.size();
  data = arena.take<uint8_t>(count, row_bytes);
  if (chained_ || (product.x1.scale && !plan.scales_segments(product.x1))) scales = arena.take<float>(count);

  if (!plan.integers) return;
  if (!plan.segmented) terms = arena.take<int32_t>(count);
  if (plan.row_zeros) {
    scaled_rests = arena.take<float>(count, plan.segments);
    any_rest = plan.segmented;
    if (!plan.segmented) zeros = arena.take<int32_t>(count);
    one_zero = is_shared(product.x1.zero_point);
  }
  if (columns.scaled_rests) scaled_sums = arena.take<float>(count, plan.segments);
}

void PackedRows::read_segments(const GridReader& grid, int64_t batch, int64_t line, float* to) const {
  if (plan_.segments_per_group == 1) return grid.read_groups(batch, line, plan_.segments, to);
  for (int64_t segment = 0; segment < plan_.segments; ++segment) {
    to[segment] = static_cast<float>(grid.at(batch, line, plan_.group_of(segment)));
  }
}

void PackedRows::fill(Span rows, const RowSource& source) {
  Scratch scratch;
  const int64_t k = plan_.k, stride = rows_together(k), segments = plan_.segments;
  int32_t* const sums = scratch.take<int32_t>(stride, segments);
  float* const segment_scales = scratch.take<float>(chained_ ? stride : 1, segments);
  std::fill_n(sums, std::min(stride, rows.size()) * segments, 0);
  std::fill_n(segment_scales, segments, 1.f);
  const Quantizer::Buffers quantizing =
      source.quantizer ? source.quantizer->take_buffers(scratch) : Quantizer::Buffers{};
  uint8_t* const spare = scratch.take<uint8_t>(stride, k);
  int64_t batch = rows.begin / product_.m, line = rows.begin % product_.m;
  for (int64_t start = rows.begin; start < rows.end; start += stride) {
    const Span some{start, std::min(start + stride, rows.end)};
    prefetch_for_writing(data + (start - first) * row_bytes, some.size() * row_bytes);
    if (source.prologue) source.prologue->write(some);
    if (source.quantizer) source.quantizer->encode(some, quantizing, spare);
    pack(some, source.quantizer ? spare : source.codes + start * k, spare, sums, segment_scales);
    if (chained_) continue;
    for (int64_t row = start; terms && row < some.end; ++row) terms[row - first] = term_of(sums[row - start]);
    for (int64_t row = start; row < (rows_alike_ ? rows.begin + 1 : some.end); ++row) {
      describe(row - first, batch, line, {sums + (row - start) * segments, segment_scales});
      if (++line == product_.m) line = 0, ++batch;
    }
  }
  const auto repeat_first = [&](auto* values) {
    if (values) std::fill(values + (rows.begin + 1 - first), values + (rows.end - first), values[rows.begin - first]);
  };
  if (rows_alike_) repeat_first(scales), repeat_first(zeros), repeat_first(scaled_rests);
}

void PackedRows::pack(Span rows, const uint8_t* codes, uint8_t* spare, int32_t* sums, float* factors) {
  const Type format = product_.x1.format;
  uint8_t* const packed = data + (rows.begin - first) * row_bytes;
  if (!plan_.k) std::memset(packed, 0, rows.size() * row_bytes);  // the tiles still take one step
  RowPacking packing{
      codes,   plan_.k,  plan_.segment_length, row_type_, packed + header_bytes_, segment_bytes_, rows.size(),
      plan_.k, row_bytes};
  if (chained_) find_factors(rows, factors);
  if (!plan_.integers) return kernels_.pack_floats(packing, code_values(format), chained_ ? factors : nullptr);
  if (format == Type::float4_e2m1fn) {
    kernels_.map_nibbles(codes, rows.size() * plan_.k, doubled_fp4(), spare);
    packing.codes = spare;
  }
  kernels_.pack_integers(packing, -centre_of(format), sums);
}

// A row's largest scale becomes its own, and each group's values take the rest, a power of two.
void PackedRows::find_factors(Span rows, float* factors) {
  for (int64_t row = rows.begin; row < rows.end; ++row, factors += plan_.segments) {
    read_segments(scale_, row / product_.m, row % product_.m, factors);
    float& largest = scales[row - first];
    kernels_.ranges(factors, plan_.segments, plan_.segments, nullptr, &largest);
    largest = std::max(largest, 0x1p-126f);  // a host may have subnormals read as zero
    for (int64_t segment = 0; segment < plan_.segments; ++segment) factors[segment] /= largest;
  }
}

void PackedRows::describe(int64_t row, int64_t batch, int64_t line, const Buffers& buffers) {
  if (scales) scales[row] = static_cast<float>(scale_.at(batch, line));
  if (plan_.scales_segments(product_.x1)) read_segments(scale_, batch, line, buffers.scales);
  if (scaled_rests || scaled_sums) account_for_zero_points(row, batch, line, buffers);

  uint8_t* const packed = data + row * row_bytes;
  const int64_t headers = plan_.segmented ? plan_.segments : 0, stride = segment_bytes_;
  const float factor = plan_.row_factor;
  for (int64_t segment = 0; segment < headers; ++segment) {
    const GroupHeader header{term_of(buffers.sums[segment]), buffers.scales[segment] * factor};
    std::memcpy(packed + segment * stride, &header, sizeof header);
  }
}

void PackedRows::account_for_zero_points(int64_t row, int64_t batch, int64_t line, const Buffers& buffers) {
  const int64_t segments = plan_.segments, start = row * segments;
  const int centre = centre_of(product_.x1.format);

  // The zero point of the signed codes. With segments, float arithmetic subtracts all of it.
  float* const rests = scaled_rests ? scaled_rests + start : nullptr;
  int32_t whole = 0;
  if (zeros) {
    const ZeroPoint zero(zero_point_.at(batch, line), product_.x1.format);
    whole = zeros[row] = zero.whole - centre;
    rests[0] = zero.rest;
    if (zero.rest != 0) any_rest.store(true, std::memory_order_relaxed);
  } else if (rests) {
    read_segments(zero_point_, batch, line, rests);
    for (int64_t segment = 0; segment < segments; ++segment) rests[segment] -= static_cast<float>(centre);
  }
  for (int64_t segment = 0; scaled_sums && segment < segments; ++segment) {
    const double zero = whole + (rests ? static_cast<double>(rests[segment]) : 0);
    const double sum = buffers.sums[segment] - static_cast<double>(plan_.length_of(segment)) * zero;
    scaled_sums[start + segment] = static_cast<float>(-sum) * buffers.scales[segment];
  }
  for (int64_t segment = 0; rests && segment < segments; ++segment) rests[segment] *= -buffers.scales[segment];
}

}  // namespace oea::cpu
