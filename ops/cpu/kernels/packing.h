// Kernels that bring weights and activations into the layouts that tiles read.
#pragma once

#include "ops/cpu/kernels/codecs.h"

namespace oea::cpu {
namespace {

// Up to `available` elements, and zeros after them.
template <class Vector>
OEA_INLINE Vector load_up_to(const uint8_t* from, int64_t offset, int64_t available) {
  if (available >= static_cast<int64_t>(sizeof(Vector))) return load<Vector>(from + offset);
  return available > 0 ? load_part<Vector>(from + offset, available) : Vector{};
}

void interleave_rows(const uint8_t* from, int64_t row_bytes, int64_t rows, int64_t columns, int64_t lines,
                     uint8_t* to) {
  for (int64_t row = 0; row < 4 * lines; row += 4) {
    for (int column = 0; column < kPanel; column += kLanes, to += kVectorBytes) {
      Words words = {};
      OEA_UNROLL for (int i = 0; i < 4; ++i) {
        const int64_t offset = (row + i) * row_bytes + column;
        words |= widen_unsigned(load_up_to<LaneBytes>(from, offset, row + i < rows ? columns - column : 0)) << 8 * i;
      }
      store(to, words);
    }
    if (row + 20 <= rows) {
      OEA_UNROLL for (int i = 16; i < 20; ++i) __builtin_prefetch(from + (row + i) * row_bytes);
    }
  }
}

OEA_INLINE void transpose(Words (&square)[kLanes]) {
  OEA_UNROLL for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Words zipped[kLanes];
    OEA_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = shuffle<Zip<0>>(square[i], square[i + kLanes / 2]);
      zipped[2 * i + 1] = shuffle<Zip<1>>(square[i], square[i + kLanes / 2]);
    }
    OEA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = zipped[i];
  }
}

void transpose_words(const uint8_t* from, int64_t column_bytes, int64_t bytes, int64_t columns, int64_t lines,
                     uint8_t* to) {
  // `whole` tells the compiler that no part of the square is missing.
  const auto move_square = [=](int64_t column, int64_t line, auto whole) OEA_LAMBDA {
    Words square[kLanes];
    OEA_UNROLL for (int i = 0; i < kLanes; ++i) {
      const int64_t available = whole ? kVectorBytes : column + i < columns ? bytes - 4 * line : 0;
      square[i] = load_up_to<Words>(from, (column + i) * column_bytes + 4 * line, available);
    }
    transpose(square);
    OEA_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (whole || line + i < lines) store(to + (line + i) * kLineBytes + 4 * column, square[i]);
    }
  };
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t line = 0; line < lines; line += kLanes) {
      const bool whole = column + kLanes <= columns && 4 * (line + kLanes) <= bytes;
      whole ? move_square(column, line, std::true_type{}) : move_square(column, line, std::false_type{});
    }
  }
  for (int64_t column = (columns + kLanes - 1) / kLanes * kLanes; column < kPanel; column += kLanes) {
    for (int64_t line = 0; line < lines; ++line) store(to + line * kLineBytes + 4 * column, Words{});
  }
}

// Adds the four signed bytes of each word.
OEA_INLINE Ints add_bytes(Ints sum, Words bytes) {
#ifdef OEA_PORTABLE
  const Shorts pairs = ((Shorts)((Pairs)bytes << 8) >> 8) + ((Shorts)bytes >> 8);
  return dot_shorts(sum, Words{} + 0x10001, (Words)pairs);
#else
  return dot_bytes(sum, Words{} + 0x01010101, bytes);
#endif
}

void code_panel(const PanelCoding& given) {
  const PanelCoding panel = given;
  const uint32_t to_signed = panel.is_signed ? 0 : 0x80808080;
  Ints sums[kTileVectors] = {};
  for (int64_t step = 0; step < panel.steps; ++step) {
    OEA_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      Words lines[2];
      OEA_UNROLL for (int i = 0; i < 2; ++i) {
        Words codes = load<Words>(panel.lines + (2 * step + i) * kLineBytes + v * kVectorBytes);
        if (panel.sums) sums[v] = add_bytes(sums[v], codes ^ to_signed);
        if (panel.even_codes_first) codes = (codes & 0xff0000ff) | (codes >> 8 & 0xff00) | (codes << 8 & 0xff0000);
        lines[i] = (Words)((Bytes)codes + static_cast<uint8_t>(panel.shift));
      }
      if (panel.nibbles) {
        store(panel.stored + step * kLineBytes + v * kVectorBytes,
              (lines[0] & 0x0f0f0f0f) | (lines[1] << 4 & 0xf0f0f0f0));
      } else {
        OEA_UNROLL for (int i = 0; i < 2; ++i)
            store(panel.stored + (2 * step + i) * kLineBytes + v * kVectorBytes, lines[i]);
      }
    }
  }
  const int32_t unsigned_excess = panel.is_signed ? 0 : static_cast<int32_t>(128 * kStep * panel.steps);
  for (int v = 0; panel.sums && v < kTileVectors; ++v) store(panel.sums + v * kLanes, sums[v] + unsigned_excess);
}

void unpack_nibbles(const uint8_t* from, int64_t bytes, const uint8_t* table, uint8_t* to) {
  for (int64_t i = 0; i < bytes; i += kVectorBytes / 2) {
    using Half = uint8_t __attribute__((vector_size(kVectorBytes / 2)));
    const Pairs pairs = __builtin_convertvector(load_up_to<Half>(from, i, bytes - i), Pairs);
    const Bytes codes = look_up_nibbles(table, (Bytes)((pairs | pairs << 4) & 0x0f0f));
    if (bytes - i >= kVectorBytes / 2) {
      store(to + 2 * i, codes);
    } else {
      store(to + 2 * i, codes, 2 * (bytes - i));
    }
  }
}

void map_nibbles(const uint8_t* from, int64_t length, const uint8_t* table, uint8_t* to) {
  for_vectors<kVectorBytes>(length, [=](int64_t i, auto count) OEA_LAMBDA {
    store(to + i, look_up_nibbles(table, load<Bytes>(from + i, count) & 15), count);
  });
}

void pack_nibbles(const uint8_t* from, int64_t bytes, uint8_t* to) {
  for_vectors(bytes, [=](int64_t i, auto count) OEA_LAMBDA {
    const Words pair = widen_unsigned(load<LaneHalves>(from + 2 * i, count));
    store(to + i, low_bytes((Ints)((pair & 0x0f) | (pair >> 4 & 0xf0))), count);
  });
}

// The range of (byte ^ flip) & keep.
void byte_range(const uint8_t* from, int64_t length, uint8_t flip, uint8_t keep, int* lowest, int* highest) {
  Bytes low = Bytes{} + 255, high = {};
  for_vectors<kVectorBytes>(length, [&](int64_t i, auto count) OEA_LAMBDA {
    const Bytes x = (load<Bytes>(from + i, count) ^ flip) & keep;
    const Bytes for_low = first(x, count, low), for_high = first(x, count, high);
    low = for_low < low ? for_low : low;
    high = for_high > high ? for_high : high;
  });
  *lowest = 255, *highest = 0;
  for (int i = 0; i < kVectorBytes; ++i) {
    if (low[i] < *lowest) *lowest = low[i];
    if (high[i] > *highest) *highest = high[i];
  }
}

constexpr int64_t whole_steps(int64_t count) { return (count + kStep - 1) / kStep * kStep; }

// Stores a vector of a group, and the zeros after it up to a whole step.
template <class Vector>
OEA_INLINE void store_padded(void* to, Vector x, Whole) {
  store(to, x);
}
template <class Vector>
OEA_INLINE void store_padded(void* to, Vector x, int64_t count) {
  store(to, x, least(whole_steps(count), sizeof x / sizeof x[0]));
}

// Calls pack(codes, size, to) for each group of each row.
template <class Pack>
OEA_INLINE void for_groups(const RowPacking& given, Pack pack) {
  const RowPacking p = given;
  for (int64_t row = 0; row < p.rows; ++row) {
    uint8_t* to = p.to + row * p.row_bytes;
    for (int64_t start = 0; start < p.count; start += p.group, to += p.group_bytes)
      pack(p.codes + row * p.codes_stride + start, least(p.group, p.count - start), to);
  }
}

void pack_integers(const RowPacking& rows, int shift, int32_t* sums) {
  const bool widened = rows.row_type != Type::int8;
  for_groups(rows, [&](const uint8_t* codes, int64_t size, uint8_t* to) OEA_LAMBDA {
    Ints sum = {};
    for_vectors<kVectorBytes>(size, [&](int64_t i, auto count) OEA_LAMBDA {
      const Bytes x = first(load<Bytes>(codes + i, count) + static_cast<uint8_t>(shift), count, Bytes{});
      sum = add_bytes(sum, (Words)x);
      if (!widened) return store_padded(to + i, x, count);
#if defined(OEA_PORTABLE) || defined(OEA_NO_BYTE_DOT)
      using Signed = int8_t __attribute__((vector_size(kVectorBytes)));
      using Wide = int16_t __attribute__((vector_size(2 * kVectorBytes)));
      const Wide wide = __builtin_convertvector((Signed)x, Wide);
      std::memcpy(to + 2 * i, &wide, 2 * least(kVectorBytes, whole_steps(size - i)));
#endif
    });
    *sums++ = total(sum)[0];
  });
}

void pack_floats(const RowPacking& rows, const float* values, const float* factors) {
  const int element_bytes = rows.row_type == Type::float32 ? 4 : 2;
  for_groups(rows, [&](const uint8_t* codes, int64_t size, uint8_t* to) OEA_LAMBDA {
    const float factor = factors ? *factors++ : 1;
    // Code 0 is zero in every format.
    for (int64_t i = 0; i < whole_steps(size); i += kLanes) {
      const Floats x = look_up(values, widen_unsigned(load_up_to<LaneBytes>(codes, i, size - i))) * factor;
      const auto write = [&](auto count) OEA_LAMBDA {
        if (element_bytes == 4) return store(to + 4 * i, x, count);
        store(to + 2 * i, __builtin_convertvector((Words)x >> 16, LaneHalves), count);
      };
      whole_steps(size) - i >= kLanes ? write(Whole{}) : write(whole_steps(size) - i);
    }
  });
}

void widen_zeros(const int8_t* from, int64_t length, int32_t shift, int32_t* to) {
  for_vectors(length, [=](int64_t i, auto count)
                          OEA_LAMBDA { store(to + i, widen_signed(load<LaneBytes>(from + i, count)) + shift, count); });
}

}  // namespace
}  // namespace oea::cpu
