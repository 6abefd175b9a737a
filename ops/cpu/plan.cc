#include "ops/cpu/plan.h"

#include <cmath>

#include "ops/spec/formats.h"

namespace oea::cpu {
namespace {

// A signed byte times the difference of two bytes can be added this often in int32.
constexpr int64_t kLongestSegment = 65535;
constexpr int64_t kOverflowSegment = 32768;

bool is_e8m0(const Tensor& scale) { return scale.type == Type::uint8 || scale.type == Type::float8_e8m0fnu; }

}  // namespace

Plan::Plan(const MatmulDescriptor& product, Inputs inputs) : k(product.k), n(product.n) {
  const bool doubled = product.x1.format == Type::float4_e2m1fn && product.x2.format == Type::float4_e2m1fn;
  integers = doubled || is_integer(product.x1.format);

  row_factor = doubled ? 0.25f : 1.f;
  row_zeros = inputs[QuantMatmul::kX1Offset] || centre_of(product.x1.format);
  const bool bias_first = product.bias && product.bias_position == BiasPosition::before_scales;
  scales_meet = (is_e8m0(inputs[QuantMatmul::kX1Scale]) || is_e8m0(inputs[QuantMatmul::kX2Scale])) && !bias_first &&
                !is_integer(product.out.type) && !product.y_offset;

  // T-CG's groups vanish into the weight when it is packed.
  const bool grouped = product.group_k > 0 && product.group_k < k && product.mode != MatmulMode::t_cg;
  const bool overflows = integers && k > (doubled ? kLongestSegment : longest_exact_k(product));
  segmented = grouped || overflows || doubled || scales_meet;
  if (grouped) {
    segments_per_group = ceil_div(product.group_k, kLongestSegment);
    while (product.group_k % segments_per_group) ++segments_per_group;
    segment_length = product.group_k / segments_per_group;
  } else {
    segment_length = segmented && k > kLongestSegment ? kOverflowSegment : std::max<int64_t>(k, 1);
    segments_per_group = INT64_MAX;
  }
  segments = std::max<int64_t>(ceil_div(k, segment_length), 1);
}

ZeroPoint::ZeroPoint(double value, Type format) {
  const double half = bit_width(format) == 4 ? 8 : 128, centre = centre_of(format);
  whole = std::isnan(value) ? 0 : static_cast<int32_t>(std::clamp(value, centre - half, centre + half - 1));
  rest = static_cast<float>(value - whole);
}

}  // namespace oea::cpu
