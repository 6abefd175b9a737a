#include "ops/cpu/packed_rows.h"

#include <cstring>

#include "ops/cpu/codes.h"

namespace oea::cpu {

PackedRows::PackedRows(const MatmulDescriptor& product, const Plan& plan, const Columns& columns,
                       const Multiplier& multiplier, Inputs inputs, const Kernels& kernels, Arena& arena)
    : count(product.x1.batch.count() * product.m),
      row_bytes(round_up(plan.steps() * kStep * multiplier.row_element_bytes, 64)),
      product_(product),
      plan_(plan),
      kernels_(kernels),
      row_type_(multiplier.row_type),
      shared_zero_(columns.shared_zero),
      scale_(product.x1.scale, inputs, 1),
      zero_point_(product.x1.zero_point, inputs, 0) {
  if (row_bytes % 2048 == 0) row_bytes += 64;  // or a tile's rows would crowd the same cache sets
  data = arena.take<uint8_t>(count, row_bytes);
  if (product.x1.scale && !plan.scales_segments(product.x1)) scales = arena.take<float>(count);
  if (plan.segmented) segment_scales = arena.take<float>(count, plan.segments);
  if (!plan.integers) return;
  terms = arena.take<int32_t>(count, plan.segments);
  if (plan.row_zeros) {
    scaled_rests = arena.take<float>(count, plan.segments);
    any_rest = plan.segmented;
    if (!plan.segmented) zeros = arena.take<int32_t>(count);
    one_zero = !product.x1.zero_point.line_stride && !product.x1.zero_point.batch_stride;
  }
  if (columns.scaled_rests) scaled_sums = arena.take<float>(count, plan.segments);
}

void PackedRows::read_segments(const GridReader& grid, int64_t batch, int64_t line, float* to) const {
  if (plan_.segments_per_group == 1) return grid.read_groups(batch, line, plan_.segments, to);
  for (int64_t segment = 0; segment < plan_.segments; ++segment) {
    to[segment] = static_cast<float>(grid.at(batch, line, plan_.group_of(segment)));
  }
}

void PackedRows::pack(int64_t row, const uint8_t* codes, uint8_t* buffer) {
  const int64_t batch = row / product_.m, line = row % product_.m;
  if (scales) scales[row] = static_cast<float>(scale_.at(batch, line));
  if (segment_scales) {
    float* const to = segment_scales + row * plan_.segments;
    if (plan_.scales_segments(product_.x1)) {
      read_segments(scale_, batch, line, to);
      if (plan_.row_factor != 1) {
        for (int64_t segment = 0; segment < plan_.segments; ++segment) to[segment] *= plan_.row_factor;
      }
    } else {
      std::fill_n(to, plan_.segments, plan_.row_factor);
    }
  }
  if (!plan_.k) std::memset(data + row * row_bytes, 0, row_bytes);  // the tiles still take one step
  if (plan_.integers) return pack_integers(row, batch, line, codes, buffer);
  kernels_.pack_floats(codes, plan_.k, plan_.segment_length, code_values(product_.x1.format), row_type_,
                       data + row * row_bytes);
}

void PackedRows::pack_integers(int64_t row, int64_t batch, int64_t line, const uint8_t* codes, uint8_t* buffer) {
  const Type format = product_.x1.format;
  if (format == Type::float4_e2m1fn) {
    kernels_.map_nibbles(codes, plan_.k, doubled_fp4(), buffer);
    codes = buffer;
  }
  const int64_t segments = plan_.segments, start = row * segments;
  const int centre = centre_of(format);
  int32_t* const sums = terms + start;
  sums[0] = 0;
  kernels_.pack_integers(codes, plan_.k, plan_.segment_length, -centre, row_type_, data + row * row_bytes, sums);

  // The zero point of the signed codes. With segments, float arithmetic subtracts all of it.
  float* const rests = scaled_rests ? scaled_rests + start : nullptr;
  int32_t whole = 0;
  if (zeros) {
    const ZeroPoint zero(zero_point_.at(batch, line), format);
    whole = zeros[row] = zero.whole - centre;
    rests[0] = zero.rest;
    if (zero.rest != 0) any_rest.store(true, std::memory_order_relaxed);
  } else if (rests) {
    read_segments(zero_point_, batch, line, rests);
    for (int64_t segment = 0; segment < segments; ++segment) rests[segment] -= static_cast<float>(centre);
  }
  const auto scale_of = [&](int64_t segment) { return segment_scales ? segment_scales[start + segment] : 1.f; };
  for (int64_t segment = 0; scaled_sums && segment < segments; ++segment) {
    const double zero = whole + (rests ? static_cast<double>(rests[segment]) : 0);
    scaled_sums[start + segment] =
        static_cast<float>(static_cast<double>(plan_.length_of(segment)) * zero - sums[segment]) * scale_of(segment);
  }
  for (int64_t segment = 0; rests && segment < segments; ++segment) rests[segment] *= -scale_of(segment);
  const uint32_t factor = -static_cast<uint32_t>(shared_zero_);
  for (int64_t segment = 0; segment < segments; ++segment) {
    sums[segment] = static_cast<int32_t>(static_cast<uint32_t>(sums[segment]) * factor);
  }
}

}  // namespace oea::cpu
