// Vector conversions between float32 and the narrower formats.
#pragma once

#include "ops/cpu/kernels/vector.h"

namespace oea::cpu {
namespace {

template <Type kType>
using Tag = std::integral_constant<Type, kType>;

// Calls visit(Tag) for the one of kTypes that equals `type`.
template <Type... kTypes, class Visit>
OEA_INLINE void with_type(Type type, Visit visit) {
  (void)((type == kTypes && (visit(Tag<kTypes>{}), true)) || ...);
}

template <Type kType, class Count = Whole>
OEA_INLINE Floats load_as(const void* from, int64_t index, Count count = {}) {
  const uint8_t* bytes = static_cast<const uint8_t*>(from);
  if constexpr (kType == Type::float32) return load<Floats>(bytes + 4 * index, count);
  if constexpr (kType == Type::float16) return from_float16(load<LaneHalves>(bytes + 2 * index, count));
  if constexpr (kType == Type::bfloat16) {
    return (Floats)(widen_unsigned(load<LaneHalves>(bytes + 2 * index, count)) << 16);
  }
  if constexpr (kType == Type::int8) return to_floats(widen_signed(load<LaneBytes>(bytes + index, count)));
  if constexpr (kType == Type::uint8) return to_floats((Ints)widen_unsigned(load<LaneBytes>(bytes + index, count)));
  if constexpr (kType == Type::float8_e8m0fnu) {
    // Codes 0 and 255 need the top mantissa bit: it makes 2^-127 of the one and NaN of the other.
    const Words code = widen_unsigned(load<LaneBytes>(bytes + index, count));
    return (Floats)(code - 1 >= 254 ? code << 23 | 0x400000 : code << 23);
  }
}

OEA_INLINE LaneHalves to_bfloat16(Floats x) {
  const Words bits = (Words)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((x == x ? rounded : bits | 0x400000) >> 16, LaneHalves);
}

// The same, except that subnormal values may become zero.
OEA_INLINE LaneHalves to_normal_bfloat16(Floats x) {
#ifdef OEA_BF16
  return (LaneHalves)_mm512_cvtneps_pbh(x);
#else
  return to_bfloat16(x);
#endif
}

// int8 takes the low byte of whole values, and so serves uint8 too.
template <Type kType, class Count>
OEA_INLINE void store_as(void* to, int64_t index, Floats x, Count count) {
  uint8_t* bytes = static_cast<uint8_t*>(to);
  if constexpr (kType == Type::float32) store(bytes + 4 * index, x, count);
  if constexpr (kType == Type::float16) store(bytes + 2 * index, to_float16(x), count);
  if constexpr (kType == Type::bfloat16) store(bytes + 2 * index, to_bfloat16(x), count);
  if constexpr (kType == Type::int8) store(bytes + index, low_bytes(nearest_int(x)), count);
}

// Ties to even, saturating. Adding a power of two whose last place is the format's does the rounding.
template <int kExponentBits, int kMantissaBits>
OEA_INLINE Ints to_minifloat(Floats x, float largest) {
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr int32_t kLeastNormal = (129 - (1 << (kExponentBits - 1))) << 23;
  const Floats magnitude = lesser(magnitude_of(x), splat(largest));
  const Ints exponent = (Ints)greater(magnitude, (Floats)splat(kLeastNormal)) & 0x7f800000;
  const Ints rounder = exponent + (kDropped << 23);
  const Ints places = (Ints)(magnitude + (Floats)rounder) - rounder;
  constexpr int kSign = kExponentBits + kMantissaBits;
  return (places + ((exponent - kLeastNormal) >> kDropped)) | (Ints)((Words)x >> (31 - kSign) & 1 << kSign);
}

// Ties away from zero, saturating.
OEA_INLINE Ints to_hifloat8(Floats x) {
  const auto distance_of = [](Ints exponent) OEA_LAMBDA { return exponent < 0 ? -exponent : exponent; };
  // A true comparison is -1.
  const auto width_of = [](Ints distance) OEA_LAMBDA { return 3 + (distance > 3) + (distance > 7) + (distance > 15); };
  const Ints magnitude = (Ints)lesser(magnitude_of(x), splat(32768.f)), before = (magnitude >> 23) - 127;
  const Ints bits = magnitude + (splat(1 << 22) >> width_of(distance_of(before)));
  // Rounding up may reach the next exponent, whose mantissa is then zero at any width.
  const Ints exponent = (bits >> 23) - 127;
  const Ints distance = distance_of(exponent), width = width_of(distance);
  const Ints mantissa = (bits & 0x7fffff) >> (23 - width) & (exponent == before);
  const Ints prefix = distance > 7 ? splat(0x50) : distance > 3 ? splat(0x30) : distance > 1 ? splat(0x10) : splat(8);
  const Ints negative = (distance > 1 ? splat(0x10) : splat(8)) & (exponent < 0);
  // There is no code for 2^-23, which is a tie between zero and 2^-22.
  const Ints denormal = (exponent > -22 ? exponent + 23 : splat(1)) & (before >= -23);
  const Ints code = exponent < -15 ? denormal : prefix + (distance << width) + negative + mantissa;
  return code | ((Ints)((Words)x >> 24 & 0x80) & (code != 0));
}

// The code of value + offset in its low byte. uint8 rounds the value first, as QuantizeLinear does.
template <Type kFormat>
OEA_INLINE Ints to_code(Floats value, Floats offset) {
  if constexpr (kFormat == Type::uint8) {
    return (Ints)((Words)nearest_int(clamp(value, -offset, 255.f - offset)) + (Words)nearest_int(offset));
  }
  value += offset;
  if constexpr (kFormat == Type::int8) return nearest_int(clamp(value, splat(-128.f), splat(127.f)));
  if constexpr (kFormat == Type::int4) return nearest_int(clamp(value, splat(-8.f), splat(7.f)));
  if constexpr (kFormat == Type::float8_e4m3fn) return to_minifloat<4, 3>(value, 448.f);
  if constexpr (kFormat == Type::float8_e5m2) return to_minifloat<5, 2>(value, 57344.f);
  if constexpr (kFormat == Type::float4_e2m1fn) return to_minifloat<2, 1>(value, 6.f);
  if constexpr (kFormat == Type::hifloat8) return to_hifloat8(value);
}

void widen(Type from_type, const void* from, int64_t length, const float* factors, float* to) {
  with_type<Type::float32, Type::float16, Type::bfloat16, Type::int8, Type::uint8, Type::float8_e8m0fnu>(
      from_type, [=](auto type) {
        for_vectors(length, [=](int64_t i, auto count) OEA_LAMBDA {
          const Floats x = load_as<decltype(type)::value>(from, i, count);
          store(to + i, factors ? x * load<Floats>(factors + i, count) : x, count);
        });
      });
}

}  // namespace
}  // namespace oea::cpu
