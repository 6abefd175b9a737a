#include "ops/ascend/codes.h"

#include <cstring>
#include <vector>

namespace oea::ascend {
namespace {

using Bytes = std::vector<uint8_t>;

// Calls move(plain, fractal, length) for each run of a row that FRACTAL_NZ keeps together.
template <class Move>
void for_each_nz_run(int64_t rows, int64_t columns, Move move) {
  for (int64_t column = 0; column < columns; column += 32) {
    for (int64_t row = 0; row < rows; ++row) {
      move(row * columns + column, column * round_up(rows, 16) + row * 32, std::min<int64_t>(32, columns - column));
    }
  }
}

Bytes from_nz(const uint8_t* fractals, int64_t rows, int64_t columns) {
  Bytes codes(rows * columns);
  for_each_nz_run(rows, columns, [&](int64_t plain, int64_t fractal, int64_t length) {
    std::memcpy(&codes[plain], fractals + fractal, length);
  });
  return codes;
}

Bytes from_nibbles(const uint8_t* pairs, int64_t first, int64_t count, bool is_unsigned) {
  Bytes codes(count);
  const int flip = is_unsigned ? 0 : 8;
  for (int64_t i = 0; i < count; ++i) {
    const int nibble = pairs[(first + i) >> 1] >> (((first + i) & 1) * 4) & 15;
    codes[i] = static_cast<uint8_t>((nibble ^ flip) - 8);
  }
  return codes;
}

Bytes transposed(const uint8_t* codes, int64_t rows, int64_t columns) {
  constexpr int64_t kStrip = 32;  // rows read side by side, so that each line of the cache is fetched once
  Bytes result(rows * columns);
  uint8_t* out = result.data();
  for (int64_t first = 0; first < rows; first += kStrip) {
    const int64_t last = std::min(rows, first + kStrip);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < last; ++row) out[column * rows + row] = codes[row * columns + column];
    }
  }
  return result;
}

}  // namespace

void copy_codes(const void* stack, CodeLayout from, int64_t index, int64_t rows, int64_t columns, bool transpose,
                CodeLayout to, void* target) {
  const int64_t count = rows * columns, first = index * from.count(rows, columns);
  const auto* codes = static_cast<const uint8_t*>(stack);
  auto* out = static_cast<uint8_t*>(target);

  Bytes held;
  const auto hold = [&](Bytes bytes) { codes = (held = std::move(bytes)).data(); };
  if (bit_width(from.format) == 4) {
    hold(from_nibbles(codes, first, from.count(rows, columns), from.format == Type::uint4));
  } else {
    codes += first;
  }
  if (from.nz) hold(from_nz(codes, rows, columns));
  if (transpose) {
    hold(transposed(codes, rows, columns));
    std::swap(rows, columns);
  }

  if (to.nz) {
    std::memset(out, 0, to.count(rows, columns));
    for_each_nz_run(rows, columns, [&](int64_t plain, int64_t fractal, int64_t length) {
      std::memcpy(out + fractal, codes + plain, length);
    });
  } else if (bit_width(to.format) == 4) {
    for (int64_t i = 0; i < count / 2; ++i) out[i] = static_cast<uint8_t>((codes[2 * i] & 15) | codes[2 * i + 1] << 4);
  } else {
    const uint8_t flip = from.format == Type::uint8 ? 0x80 : 0;
    for (int64_t i = 0; i < count; ++i) out[i] = codes[i] ^ flip;
  }
}

}  // namespace oea::ascend
