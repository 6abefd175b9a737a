// Kernels over one row: its range, its codes and its norm.
#pragma once

#include "ops/cpu/kernels/codecs.h"

namespace oea::cpu {
namespace {

// Maps floats to integers of the same order, with NaN at the far ends, and back.
OEA_INLINE Ints ordered(Ints bits) { return bits ^ (Ints)((Words)(bits >> 31) >> 1); }
OEA_INLINE Ints lower(Ints a, Ints b) { return a < b ? a : b; }
OEA_INLINE Ints higher(Ints a, Ints b) { return a > b ? a : b; }

void ranges(const float* x, int64_t length, int64_t group, float* lowest, float* highest) {
  const auto min = [](Ints a, Ints b) OEA_LAMBDA { return lower(a, b); };
  const auto max = [](Ints a, Ints b) OEA_LAMBDA { return higher(a, b); };
  for (int64_t start = 0; start < length; start += group, x += group) {
    const int64_t size = least(group, length - start);
    if (!lowest) {
      Ints high[kChains] = {};
      fold_row(size, [&](int chain, int64_t i, auto count)
                         OEA_LAMBDA { high[chain] = higher(high[chain], load<Ints>(x + i, count) & 0x7fffffff); });
      *highest++ = ((Floats)reduce_chains(high, max))[0];
      continue;
    }
    // Both ends are among three extremes of the bits, which take fewer operations than ordering each value.
    const Ints any = (Ints)splat(x[0]);
    Ints low[kChains] = {any, any, any, any}, high[kChains] = {any, any, any, any}, top[kChains] = {any, any, any, any};
    fold_row(size, [&](int chain, int64_t i, auto count) OEA_LAMBDA {
      const Ints bits = first(load<Ints>(x + i, count), count, any);
      low[chain] = lower(low[chain], bits);
      high[chain] = higher(high[chain], bits);
      top[chain] = (Ints)((Words)top[chain] > (Words)bits ? (Words)top[chain] : (Words)bits);
    });
    OEA_UNROLL for (int chain = 0; chain < kChains; ++chain) {
      const Ints nearest_zero = low[chain];  // if all have one sign
      low[chain] = ordered(top[chain] < 0 ? top[chain] : nearest_zero);
      high[chain] = ordered(high[chain] >= 0 ? high[chain] : nearest_zero);
    }
    *lowest++ = ((Floats)ordered(reduce_chains(low, min)))[0];
    *highest++ = ((Floats)ordered(reduce_chains(high, max)))[0];
  }
}

void extend_ranges(const float* x, int64_t length, float* lowest, float* highest) {
  for_vectors(length, [=](int64_t i, auto count) OEA_LAMBDA {
    const Ints key = ordered(load<Ints>(x + i, count));
    store(lowest + i, ordered(lower(key, ordered(load<Ints>(lowest + i, count)))), count);
    store(highest + i, ordered(higher(key, ordered(load<Ints>(highest + i, count)))), count);
  });
}

// Butterflies turn each a and b that lie a distance apart into a + b and a - b, for the distances 1, 2, 4...

template <int kDistance = 1, int kCount>
OEA_INLINE void butterflies_within(Floats (&x)[kCount]) {
  const Ints lanes = lane_numbers<Ints>(std::make_index_sequence<kLanes>());
  const Floats sign = (lanes & kDistance) == 0 ? splat(1.f) : splat(-1.f);
  OEA_UNROLL for (Floats& own : x) own = fused(own, sign, (Floats)shuffle<Swap<kDistance>>((Words)own, (Words)own));
  if constexpr (2 * kDistance < kLanes) butterflies_within<2 * kDistance>(x);
}

template <int kDistance = 1, int kCount>
OEA_INLINE void butterflies_between(Floats (&x)[kCount]) {
  OEA_UNROLL for (int i = 0; i < kCount; ++i) {
    if (i & kDistance) continue;
    const Floats a = x[i], b = x[i + kDistance];
    x[i] = a + b, x[i + kDistance] = a - b;
  }
  if constexpr (2 * kDistance < kCount) butterflies_between<2 * kDistance>(x);
}

template <int kCount>
OEA_INLINE void far_butterflies(float* values, int64_t length, int64_t distance) {
  for (float* block = values; block < values + length; block += kCount * distance) {
    for (int64_t i = 0; i < distance; i += kLanes) {
      Floats x[kCount];
      OEA_UNROLL for (int v = 0; v < kCount; ++v) x[v] = load<Floats>(block + v * distance + i);
      butterflies_between(x);
      OEA_UNROLL for (int v = 0; v < kCount; ++v) store(block + v * distance + i, x[v]);
    }
  }
}

void hadamard(const float* from, int64_t length, const float* factors, int64_t size, float* to) {
  constexpr int kCount = least(64 / kLanes, 8);
  for (int64_t i = 0; i < length; i += kCount * kLanes) {
    Floats x[kCount];
    OEA_UNROLL for (int v = 0; v < kCount; ++v) {
      x[v] = load<Floats>(from + i + v * kLanes);
      if (factors) x[v] *= load<Floats>(factors + i + v * kLanes);
    }
    butterflies_within(x);
    butterflies_between(x);
    OEA_UNROLL for (int v = 0; v < kCount; ++v) store(to + i + v * kLanes, x[v]);
  }
  int64_t distance = kCount * kLanes;
  for (; 4 * distance <= size; distance *= 4) far_butterflies<4>(to, length, distance);
  if (distance < size) far_butterflies<2>(to, length, distance);
}

// A scale that is zero or not finite gives code 0.
template <Type kFormat>
void encode_as(const Encoding& given) {
  const Encoding e = given;
  const auto codes_at = [&](int64_t i, auto count, Floats scale, Floats offset) OEA_LAMBDA {
    __builtin_prefetch(e.prefetch + i * e.prefetch_bytes);
    return to_code<kFormat>(load<Floats>(e.x + i, count) / scale, offset);
  };
  if (e.group == 1) {
    return for_vectors(e.count, [&](int64_t i, auto count) OEA_LAMBDA {
      const Floats scale = load<Floats>(e.scales + i, count);
      const Ints codes = codes_at(i, count, scale, e.offsets ? load<Floats>(e.offsets + i, count) : splat(-0.f));
      store(e.codes + i, low_bytes(codes & (scale > 0.f) & (scale < kInfinity)), count);
    });
  }
  for (int64_t start = 0, g = 0; start < e.count; start += e.group, ++g) {
    const int64_t size = least(e.group, e.count - start);
    if (!(e.scales[g] > 0 && e.scales[g] < kInfinity)) {
      std::memset(e.codes + start, 0, size);
      continue;
    }
    const Floats scale = splat(e.scales[g]), offset = splat(e.offsets ? e.offsets[g] : -0.f);
    for_vectors(size, [&](int64_t i, auto count) OEA_LAMBDA {
      store(e.codes + start + i, low_bytes(codes_at(start + i, count, scale, offset)), count);
    });
  }
}

void encode(const Encoding& encoding) {
  with_type<Type::int8, Type::uint8, Type::int4, Type::float8_e4m3fn, Type::float8_e5m2, Type::float4_e2m1fn,
            Type::hifloat8>(encoding.format, [&](auto format) { encode_as<decltype(format)::value>(encoding); });
}

// Each stage takes several rows, so that one row's reduction overlaps the next row's work.
void normalize(const Normalization& given) {
  const Normalization n = given;
  constexpr int kRows = 4;
  const auto mean_of = [&](const float* x, auto add_term) OEA_LAMBDA {
    Floats sums[kChains] = {};
    fold_row(n.width, [&](int chain, int64_t i, auto count)
                          OEA_LAMBDA { sums[chain] = add_term(sums[chain], load<Floats>(x + i, count), count); });
    return reduce_chains(sums, [](Floats a, Floats b) OEA_LAMBDA { return a + b; })[0] / static_cast<float>(n.width);
  };
  for (int64_t row = 0; row < n.rows; row += kRows) {
    const int64_t rows = least(kRows, n.rows - row);
    const float* x = n.x + row * n.width;
    float* y = n.y + row * n.width;
    float means[kRows] = {}, factors[kRows] = {};
    for (int64_t r = 0; r < rows && !n.rms; ++r) {
      means[r] = mean_of(x + r * n.width, [](Floats sum, Floats value, auto) OEA_LAMBDA { return sum + value; });
    }
    for (int64_t r = 0; r < rows; ++r) {
      const float variance =
          mean_of(x + r * n.width, [mean = means[r]](Floats sum, Floats value, auto count) OEA_LAMBDA {
            const Floats deviation = first(value - mean, count, Floats{});
            return fused(deviation, deviation, sum);
          });
      factors[r] = 1.f / __builtin_sqrtf(variance + n.epsilon);
    }
    for (int64_t r = 0; r < rows; ++r, x += n.width, y += n.width) {
      for_vectors(n.width, [&, mean = means[r], factor = factors[r]](int64_t i, auto count) OEA_LAMBDA {
        const Floats unit = (load<Floats>(x + i, count) - mean) * factor, gain = load<Floats>(n.scale + i, count);
        store(y + i, n.bias ? fused(unit, gain, load<Floats>(n.bias + i, count)) : unit * gain, count);
      });
    }
  }
}

}  // namespace
}  // namespace oea::cpu
