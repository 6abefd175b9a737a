// Loads, loops, shuffles and reductions over the primitives of one instruction set.
#pragma once

#if defined(OEA_AVX512)
#include "ops/cpu/kernels/isa/avx512.h"
#elif defined(OEA_AVX2)
#include "ops/cpu/kernels/isa/avx2.h"
#elif defined(OEA_NEON)
#include "ops/cpu/kernels/isa/neon.h"
#else
#include "ops/cpu/kernels/isa/portable.h"
#endif

namespace oea::cpu {
namespace {

constexpr int kPanel = kLanes * kTileVectors;
constexpr int kLineBytes = 4 * kPanel;
constexpr float kInfinity = __builtin_inff();

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Subtracting zero, unlike adding it, keeps a negative zero.
OEA_INLINE Floats splat(float x) { return x - Floats{}; }
OEA_INLINE Ints splat(int32_t x) { return x - Ints{}; }
OEA_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
OEA_INLINE Floats magnitude_of(Floats x) { return (Floats)((Words)x & 0x7fffffff); }
OEA_INLINE Floats clamp(Floats x, Floats low, Floats high) { return lesser(high, greater(low, x)); }
#ifndef OEA_AVX512
// Ties to even. Magnitudes from 2^22 on stay about that large.
OEA_INLINE Floats nearest(Floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; }
#endif

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// The count of elements in an access is Whole, or a number below the vector's length.
struct Whole {};

template <class Vector>
OEA_INLINE Vector load(const void* from, Whole = {}) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
template <class Vector>
OEA_INLINE Vector load(const void* from, int64_t count) {
  return load_part<Vector>(from, count * sizeof(Vector{}[0]));
}
template <class Vector>
OEA_INLINE void store(void* to, Vector x, Whole = {}) {
  std::memcpy(to, &x, sizeof x);
}
template <class Vector>
OEA_INLINE void store(void* to, Vector x, int64_t count) {
  store_part(to, x, count * sizeof x[0]);
}

template <class Vector, size_t... kLane>
OEA_INLINE Vector lane_numbers(std::index_sequence<kLane...>) {
  return Vector{kLane...};
}

// x with `rest` in the lanes from `count` on.
template <class Vector>
OEA_INLINE Vector first(Vector x, Whole, Vector) {
  return x;
}
template <class Vector>
OEA_INLINE Vector first(Vector x, int64_t count, Vector rest) {
  using Lanes = std::conditional_t<std::is_same_v<Vector, Bytes>, Bytes, Ints>;
  using Lane = std::conditional_t<std::is_same_v<Vector, Bytes>, uint8_t, int32_t>;
  return lane_numbers<Lanes>(std::make_index_sequence<sizeof x / sizeof x[0]>()) < static_cast<Lane>(count) ? x : rest;
}

// Calls visit(index, count) for each vector of `length` elements.
template <int kWidth = kLanes, class Visit>
OEA_INLINE void for_vectors(int64_t length, Visit visit) {
  int64_t i = 0;
  for (; i + kWidth <= length; i += kWidth) visit(i, Whole{});
  if (i < length) visit(i, length - i);
}

// Element i of the result is element Pick::at(i) of a followed by b.
template <class Pick, class Vector, size_t... kIndex>
OEA_INLINE Vector shuffle(Vector a, Vector b, std::index_sequence<kIndex...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::at(kIndex, sizeof...(kIndex))...);
#else
  return __builtin_shuffle(a, b, Vector{Pick::at(kIndex, sizeof...(kIndex))...});
#endif
}
template <class Pick, class Vector>
OEA_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>());
}

// Interleaves the lower or upper halves.
template <int kHalf>
struct Zip {
  static constexpr size_t at(size_t i, size_t length) { return i / 2 + kHalf * length / 2 + i % 2 * length; }
};
// Takes the even or odd elements.
template <int kParity>
struct Unzip {
  static constexpr size_t at(size_t i, size_t) { return 2 * i + kParity; }
};
template <int kDistance>
struct Swap {
  static constexpr size_t at(size_t i, size_t) { return i ^ kDistance; }
};

// Combines the lanes in a fixed order, and leaves the result in all of them.
template <int kDistance = kLanes / 2, class Vector, class Combine>
OEA_INLINE Vector reduce(Vector x, Combine combine) {
  x = combine(x, (Vector)shuffle<Swap<kDistance>>((Words)x, (Words)x));
  if constexpr (kDistance > 1) x = reduce<kDistance / 2>(x, combine);
  return x;
}

template <class Vector>
OEA_INLINE Vector total(Vector x) {
  return reduce(x, [](Vector a, Vector b) OEA_LAMBDA { return a + b; });
}

// Folds a row into kChains values, so that the latency of `fold` is hidden.
constexpr int kChains = 4;
template <class Fold>
OEA_INLINE void fold_row(int64_t length, Fold fold) {
  int64_t start = 0;
  for (; start + kChains * kLanes <= length; start += kChains * kLanes) {
    OEA_UNROLL for (int chain = 0; chain < kChains; ++chain) fold(chain, start + chain * kLanes, Whole{});
  }
  for_vectors(length - start, [&](int64_t i, auto count) OEA_LAMBDA { fold(0, start + i, count); });
}

template <class Vector, class Combine>
OEA_INLINE Vector reduce_chains(const Vector (&chains)[kChains], Combine combine) {
  return reduce(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), combine);
}

// Calls visit(row, vector) for a tile that lives in registers.
template <int kRows, int kVectors, class Visit>
OEA_INLINE void each(Visit visit) {
  OEA_UNROLL for (int r = 0; r < kRows; ++r) { OEA_UNROLL for (int v = 0; v < kVectors; ++v) visit(r, v); }
}

}  // namespace
}  // namespace oea::cpu
