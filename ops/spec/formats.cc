#include "ops/spec/formats.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/spec/checks.h"

namespace oea {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class Element>
Element load(const void* data, int64_t index) {
  Element element;
  std::memcpy(&element, static_cast<const char*>(data) + index * sizeof element, sizeof element);
  return element;
}

constexpr float power_of_two(int exponent) {
  float power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

// A sign, an exponent and a mantissa, with subnormals. Codes that are not finite are the caller's.
constexpr float minifloat_value(int code, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
  const int significand = (code & ((1 << mantissa_bits) - 1)) | (exponent > 0 ? 1 << mantissa_bits : 0);
  const float magnitude = significand * power_of_two(std::max(exponent, 1) - bias - mantissa_bits);
  return code >> (exponent_bits + mantissa_bits) & 1 ? -magnitude : magnitude;
}

// A prefix gives the exponent's width. The exponent is a sign and a magnitude whose leading one is not stored.
constexpr float hifloat8_magnitude(int code) {
  if (code < 0x08) return code == 0 ? 0 : power_of_two(code - 23);
  if (code == 0x6F) return kInfinity;
  const int exponent_bits = code < 0x10 ? 0 : code < 0x20 ? 1 : code < 0x40 ? 2 : code < 0x60 ? 3 : 4;
  const int mantissa_bits = std::min(3, 5 - exponent_bits);
  int exponent = 0;
  if (exponent_bits > 0) {
    const int leading_one = 1 << (exponent_bits - 1), field = code >> mantissa_bits;
    exponent = (leading_one | (field & (leading_one - 1))) * (field & leading_one ? -1 : 1);
  }
  const int one = 1 << mantissa_bits;
  return (one | (code & (one - 1))) * power_of_two(exponent - mantissa_bits);
}

constexpr float code_value(Type format, int code) {
  const int magnitude = code & 0x7F;
  const bool negative = code & 0x80;
  switch (format) {
    case Type::int4:
      return ((code & 15) ^ 8) - 8;
    case Type::uint4:
      return code & 15;
    case Type::int8:
      return (code ^ 128) - 128;
    case Type::float4_e2m1fn:
      return minifloat_value(code & 15, 2, 1);
    case Type::float8_e4m3fn:
      return magnitude == 0x7F ? kNan : minifloat_value(code, 4, 3);
    case Type::float8_e5m2:
      if (magnitude == 0x7C) return negative ? -kInfinity : kInfinity;
      return magnitude > 0x7C ? kNan : minifloat_value(code, 5, 2);
    case Type::float8_e8m0fnu:
      return code == 0xFF ? kNan : power_of_two(code - 127);
    case Type::hifloat8:
      return code == 0x80 ? kNan : negative ? -hifloat8_magnitude(magnitude) : hifloat8_magnitude(magnitude);
    default:
      return code;
  }
}

// One table for each type up to the last 8-bit one, filled by the compiler.
alignas(64) constexpr auto kCodeValues = [] {
  std::array<std::array<float, 256>, static_cast<int>(Type::hifloat8) + 1> tables{};
  for (size_t format = 0; format < tables.size(); ++format) {
    for (int code = 0; code < 256; ++code) tables[format][code] = code_value(static_cast<Type>(format), code);
  }
  return tables;
}();

float float16_value(uint16_t code) {
  const uint32_t sign = uint32_t{code} >> 15 << 31, magnitude = code & 0x7FFF;
  if (magnitude >= 0x7C00) return bit_cast<float>(sign | 0x7F800000 | magnitude << 13);
  if (magnitude >= 0x0400) return bit_cast<float>(sign | ((magnitude << 13) + ((127 - 15) << 23)));
  return bit_cast<float>(sign | bit_cast<uint32_t>(magnitude * 0x1p-24f));
}

uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

// The code, without sign or upper bound, of a magnitude in a format narrower than float32 in both fields.
template <int kMantissaBits, int kBias>
uint32_t nearest_magnitude(float magnitude) {
  constexpr float kLeastNormal = power_of_two(1 - kBias), kSubnormalsPerUnit = (1 << kMantissaBits) / kLeastNormal;
  if (magnitude < kLeastNormal) return static_cast<uint32_t>(std::nearbyint(magnitude * kSubnormalsPerUnit));
  return shift_to_nearest_even(bit_cast<uint32_t>(magnitude) - ((127u - kBias) << 23), 23 - kMantissaBits);
}

}  // namespace

bool is_integer(Type type) {
  constexpr TypeSet kIntegers = {Type::int4,  Type::uint4, Type::int8,  Type::uint8,
                                 Type::int32, Type::int64, Type::uint64};
  return kIntegers.has(type);
}

const float* code_values(Type format) { return kCodeValues.at(static_cast<int>(format)).data(); }

float element_value(Type type, const void* data, int64_t index) {
  switch (type) {
    case Type::float32:
      return load<float>(data, index);
    case Type::float16:
      return float16_value(load<uint16_t>(data, index));
    case Type::bfloat16:
      return bit_cast<float>(uint32_t{load<uint16_t>(data, index)} << 16);
    case Type::int32:
      return static_cast<float>(load<int32_t>(data, index));
    case Type::int64:
    case Type::uint64:
      return bit_cast<float>(static_cast<uint32_t>(load<uint64_t>(data, index)) & 0xFFFFE000);
    case Type::int4:
    case Type::uint4:
    case Type::float4_e2m1fn:
      return code_values(type)[load<uint8_t>(data, index / 2) >> (index % 2 * 4)];
    default:
      return code_values(type)[load<uint8_t>(data, index)];
  }
}

int packed_offset(uint64_t scale) { return (static_cast<int>(scale >> 37 & 0x1FF) ^ 0x100) - 0x100; }

uint16_t nearest_code(Type format, float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), sign = bits >> 31;
  const bool nan = std::isnan(value);
  switch (format) {
    case Type::bfloat16:
      return nan ? sign << 15 | 0x7FC0 : shift_to_nearest_even(bits, 16);
    case Type::float16:
      return sign << 15 | (nan ? 0x7E00 : std::min(nearest_magnitude<10, 15>(std::fabs(value)), 0x7C00u));
    default:
      return sign << 7 | (nan ? 0x7F : std::min(nearest_magnitude<3, 7>(std::fabs(value)), 0x7Eu));
  }
}

}  // namespace oea
