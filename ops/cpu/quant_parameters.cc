#include "ops/cpu/quant_parameters.h"

#include <cmath>
#include <cstring>

#include "ops/spec/formats.h"

namespace oea::cpu {
namespace {

struct Limits {
  float largest, range;
  int precision;  // bits after the leading one, at the largest value
};

Limits limits_of(Type format) {
  switch (format) {
    case Type::int4:
      return {7, 15, 2};
    case Type::float4_e2m1fn:
      return {6, 12, 1};
    case Type::float8_e4m3fn:
      return {448, 896, 3};
    case Type::float8_e5m2:
      return {57344, 114688, 2};
    case Type::hifloat8:
      return {32768, 65536, 1};
    default:
      return {127, 255, 6};
  }
}

int32_t bits_of(float value) {
  int32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// All three roundings add something below the exponent field and subtract the exponent of the format's largest value.
void find_powers_of_two(const DynamicQuant& op, const Limits& limits, const float* highest, int64_t count,
                        float* scales) {
  constexpr int32_t kMantissa = 0x7fffff, kInfinity = 0x7f800000;
  const int32_t largest = bits_of(limits.largest);
  const int32_t nudge = op.scale_rounding == ScaleRounding::ceil   ? kMantissa - (largest & kMantissa)
                        : op.scale_rounding == ScaleRounding::even ? 1 << (22 - limits.precision)
                                                                   : 0;
  const int32_t least = bits_of(op.amax_floor);
  const float* values = code_values(Type::float8_e8m0fnu);
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = std::max(bits_of(highest[i]), least);
    scales[i] = values[bits >= kInfinity ? 255 : std::max(((bits + nudge) >> 23) - (largest >> 23) + 127, 0)];
  }
}

// ONNX's DynamicQuantizeLinear. The order of the arguments of min and max lets NaN through.
void find_unsigned(const float* lowest, const float* highest, int64_t count, float* scales, float* offsets) {
  for (int64_t i = 0; i < count; ++i) {
    const float low = std::min(lowest[i], 0.f), high = std::max(highest[i], 0.f);
    scales[i] = high == low ? 1.f : (high - low) / 255.f;
    const float zero = std::min(255.f, std::max(0.f, 0.f - low / scales[i]));
    offsets[i] = (zero + 0x1p23f) - 0x1p23f;
  }
}

}  // namespace

void find_parameters(const DynamicQuant& op, Type format, const float* lowest, const float* highest, int64_t count,
                     float* scales, float* offsets) {
  const Limits limits = limits_of(format);
  if (op.scale_type == Type::float8_e8m0fnu) return find_powers_of_two(op, limits, highest, count, scales);
  if (format == Type::uint8) return find_unsigned(lowest, highest, count, scales, offsets);
  if (op.symmetric) {
    const float least = op.amax_floor, factor = 1 / limits.largest;
    for (int64_t i = 0; i < count; ++i) scales[i] = std::max(highest[i], least) * factor;
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const float high = highest[i], scale = (high - lowest[i]) * (1 / limits.range);
    // Constant values have no range: their code is their sign, and their scale their magnitude.
    scales[i] = scale == 0 ? std::fabs(high) : scale;
    offsets[i] = scale == 0 ? 0 : limits.largest - high / scale;
  }
}

void store_e8m0(const float* scales, int64_t count, uint8_t* codes) {
  for (int64_t i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(bits_of(scales[i]) >> 23);
}

}  // namespace oea::cpu
