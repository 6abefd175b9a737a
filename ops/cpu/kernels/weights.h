// How each kind of arithmetic reads a panel, and multiplies it with a word of activations.
#pragma once

#include "ops/cpu/kernels/vector.h"

namespace oea::cpu {
namespace {

// Storage: gives line 0 or 1 of a step as 8-bit codes.

struct ByteCodes {
  static constexpr int kStepBytes = 2 * kLineBytes;
  static OEA_INLINE Words codes(const uint8_t* step, int line, const Codebook*) {
    return load<Words>(step + line * kLineBytes);
  }
};

struct NibbleCodes {
  static constexpr int kStepBytes = kLineBytes;
  static OEA_INLINE Words codes(const uint8_t* step, int line, const Codebook*) {
    return load<Words>(step) >> 4 * line & 0x0f0f0f0f;
  }
};

struct MappedNibbleCodes {
  static constexpr int kStepBytes = kLineBytes;
  static OEA_INLINE Words codes(const uint8_t* step, int line, const Codebook* book) {
    return (Words)look_up_nibbles(book->nibbles, (Bytes)NibbleCodes::codes(step, line, book));
  }
};

// Arithmetic: splits four codes into kParts words, each of which meets one word of activations.

#if !defined(OEA_PORTABLE)
struct ByteDot {
  using Sum = Ints;
  static constexpr int kParts = 1;
  static constexpr Type kRowType = Type::int8;
  static OEA_INLINE Words part(Words codes, int, const Codebook*) { return codes; }
  static OEA_INLINE Sum add(Sum sum, Words weights, Words row) { return dot_bytes(sum, weights, row); }
};
#endif

#if defined(OEA_PORTABLE) || defined(OEA_NO_BYTE_DOT)
struct ShortDot {
  using Sum = Ints;
  static constexpr int kParts = 2;
  static constexpr Type kRowType = Type::int32;
  static OEA_INLINE Words part(Words codes, int odd, const Codebook*) {
    return (Words)(odd ? (Pairs)codes >> 8 : (Pairs)codes & 0xff);
  }
  static OEA_INLINE Sum add(Sum sum, Words weights, Words row) { return dot_shorts(sum, weights, row); }
};
#endif

#ifdef OEA_NO_BYTE_DOT
// Halves the multiplications by widening its sums only every few steps. FP4's codes are larger, but meet small ones.
struct NibbleDot : ByteDot {
  static constexpr int kStepsBeforeWidening = 4;
  static OEA_INLINE Sum add(Sum pairs, Words weights, Words row) { return dot_nibbles(pairs, weights, row); }
  static OEA_INLINE Sum widen(Sum sum, Sum pairs) { return dot_shorts(sum, Words{} + 0x10001, (Words)pairs); }
};
#endif

struct Float32Dot {
  using Sum = Floats;
  static constexpr int kParts = 4;
  static constexpr Type kRowType = Type::float32;

  // Read as a normal number, a subnormal FP8 code is too large: its value is twice that less the least normal.
  static OEA_INLINE Words part(Words codes, int index, const Codebook* book) {
    const int exponent_bits = 7 - book->mantissa_bits;
    const uint32_t rebias = (128 - (1 << (exponent_bits - 1))) << 23;
    const Words top = codes << (24 - 8 * index);
    const Floats normal = (Floats)(((top & 0x7f000000) >> (8 - exponent_bits)) + rebias);
    const Floats subnormal = normal + normal - (Floats)(Words{} + (rebias + (1 << 23)));
    return (Words)lesser(normal, subnormal) | (top & 0x80000000);
  }
  static OEA_INLINE Words any_part(Words codes, int index, const Codebook* book) {
    return (Words)look_up(book->values, codes >> 8 * index);
  }
  static OEA_INLINE Sum add(Sum sum, Words weights, Words row) { return fused((Floats)weights, (Floats)row, sum); }
};

#ifdef OEA_BF16
struct Bfloat16Dot {
  using Sum = Floats;
  static constexpr int kParts = 2;
  static constexpr Type kRowType = Type::bfloat16;

  static OEA_INLINE Words part(Words codes, int odd, const Codebook* book) {
    const Pairs high = (Pairs)((Words)look_up_bytes(book->high, (Bytes)codes) | (codes & 0x80808080));
    const Pairs low = (Pairs)look_up_bytes(book->low, (Bytes)codes);
    return (Words)(odd ? (high & 0xff00) | low >> 8 : high << 8 | (low & 0xff));
  }
  static OEA_INLINE Words any_part(Words codes, int odd, const Codebook* book) {
    return Float32Dot::any_part(codes, odd, book) >> 16 | (Float32Dot::any_part(codes, odd + 2, book) & 0xffff0000);
  }
  static OEA_INLINE Sum add(Sum sum, Words weights, Words row) { return dot_bfloat16(sum, weights, row); }
};
using FloatDot = Bfloat16Dot;
#else
using FloatDot = Float32Dot;
#endif

// Weights: a storage and an arithmetic. A step has kLines lines of kParts parts.

template <class Storage, class Arithmetic>
struct Coded : Arithmetic {
  static constexpr int kLines = 2, kStepBytes = Storage::kStepBytes;
  static OEA_INLINE Words word(const uint8_t* step, int line, int part, const Codebook* book) {
    return Arithmetic::part(Storage::codes(step, line, book), part, book);
  }
};

// Every part already decoded into a line of its own.
template <class Arithmetic>
struct Decoded : Arithmetic {
  static constexpr int kLines = 2 * Arithmetic::kParts, kParts = 1, kStepBytes = kLines * kLineBytes;
  static OEA_INLINE Words word(const uint8_t* step, int line, int, const Codebook*) {
    return load<Words>(step + line * kLineBytes);
  }
};

template <class Storage, bool kAnyCode>
void decode_steps(const uint8_t* __restrict panel, int64_t steps, const Codebook* __restrict book,
                  uint8_t* __restrict to) {
  for (; steps; --steps, panel += Storage::kStepBytes, to += Decoded<FloatDot>::kStepBytes) {
    for (int column = 0; column < kLineBytes; column += kVectorBytes) {
      OEA_UNROLL for (int line = 0; line < 2; ++line) {
        const Words codes = Storage::codes(panel + column, line, book);
        OEA_UNROLL for (int part = 0; part < FloatDot::kParts; ++part) {
          store(to + (line * FloatDot::kParts + part) * kLineBytes + column,
                kAnyCode ? FloatDot::any_part(codes, part, book) : FloatDot::part(codes, part, book));
        }
      }
    }
  }
}

void decode_panel(const uint8_t* panel, int64_t steps, bool nibbles, bool any_code, const Codebook& book, void* to) {
  const auto decode = nibbles    ? decode_steps<MappedNibbleCodes, false>
                      : any_code ? decode_steps<ByteCodes, true>
                                 : decode_steps<ByteCodes, false>;
  decode(panel, steps, &book, static_cast<uint8_t*>(to));
}

}  // namespace
}  // namespace oea::cpu
