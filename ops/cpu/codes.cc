#include "ops/cpu/codes.h"

#include <array>
#include <cstring>

#include "ops/cpu/grid_reader.h"

namespace oea::cpu {
namespace {

using NibbleTable = std::array<uint8_t, 16>;

NibbleTable integer_values(Type format, float factor) {
  NibbleTable table;
  for (int code = 0; code < 16; ++code) table[code] = static_cast<int8_t>(code_values(format)[code] * factor);
  return table;
}

// FRACTAL_NZ keeps strips of 32 columns, each with its rows padded to a multiple of 16.
const uint8_t* from_nz(const uint8_t* nz, int64_t batches, int64_t rows, int64_t columns, Arena& arena) {
  uint8_t* const plain = arena.take<uint8_t>(batches, rows, columns);
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t column = 0; column < columns; column += 32, nz += round_up(rows, 16) * 32) {
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(plain + (batch * rows + row) * columns + column, nz + row * 32,
                    std::min<int64_t>(32, columns - column));
      }
    }
  }
  return plain;
}

}  // namespace

const uint8_t* byte_codes(const Tensor& tensor, Type format, const Kernels& kernels, Arena& arena) {
  if (bit_width(format) == 8) return tensor.as<uint8_t>();
  const NibbleTable table = integer_values(format == Type::int4 ? Type::int4 : Type::uint4, 1);
  const int64_t bytes = static_cast<int64_t>(tensor.bytes());
  uint8_t* const codes = arena.take<uint8_t>(bytes, 2);
  kernels.unpack_nibbles(tensor.as<uint8_t>(), bytes, table.data(), codes);
  return codes;
}

const uint8_t* activation_codes(const MatmulDescriptor& product, Inputs inputs, const Kernels& kernels, Arena& arena) {
  const uint8_t* stored = byte_codes(inputs[QuantMatmul::kX1], product.x1.format, kernels, arena);
  if (!product.x1.transposed) return stored;
  const int64_t batches = product.x1.batch.count(), m = product.m, k = product.k;
  uint8_t* const rows = arena.take<uint8_t>(batches, m, k);
  constexpr int64_t kDepth = 8;  // source rows read side by side, few enough to share a cache set
  for (int64_t batch = 0; batch < batches; ++batch, stored += m * k) {
    for (int64_t start = 0; start < k; start += kDepth) {
      const int64_t end = std::min(start + kDepth, k);
      for (int64_t row = 0; row < m; ++row) {
        for (int64_t i = start; i < end; ++i) rows[(batch * m + row) * k + i] = stored[i * m + row];
      }
    }
  }
  return rows;
}

const uint8_t* weight_codes(const MatmulDescriptor& product, Inputs inputs, const Kernels& kernels, Arena& arena) {
  const MatmulOperand& x2 = product.x2;
  const uint8_t* codes = byte_codes(inputs[QuantMatmul::kX2], x2.format, kernels, arena);
  if (x2.nz) {
    codes = from_nz(codes, x2.batch.count(), x2.transposed ? product.n : product.k,
                    x2.transposed ? product.k : product.n, arena);
  }
  return codes;
}

const uint8_t* scaled_to_fp8(const uint8_t* codes, const MatmulDescriptor& product, Inputs inputs,
                             const Kernels& kernels, Arena& arena) {
  const bool transposed = product.x2.transposed;
  const int64_t rows = transposed ? product.n : product.k, length = transposed ? product.k : product.n;
  const int64_t batches = product.x2.batch.count(), group = std::max<int64_t>(product.group_k, 1);
  const Type scale_type = product.x2.scale.type;
  const GridReader scales(product.x2.scale, inputs, 1);
  uint8_t* const rounded = arena.take<uint8_t>(batches, rows, length);
  float *values = arena.take<float>(round_up(length, kStep)), *factors = arena.take<float>(length);
  uint16_t* halves = arena.take<uint16_t>(length);
  const float one = 1;
  for (int64_t row = 0; row < batches * rows; ++row) {
    const int64_t batch = row / rows, line = row % rows;
    if (transposed) {
      for (int64_t start = 0; start < length; start += group) {
        std::fill_n(factors + start, std::min(group, length - start), scales.at(batch, line, start / group));
      }
    } else if (line % group == 0) {
      scales.read_lines(batch, 0, length, line / group, factors);
    }
    kernels.pack_floats({codes + row * length, length, length, Type::float32, reinterpret_cast<uint8_t*>(values), 0},
                        code_values(product.x2.format), nullptr);
    kernels.widen(Type::float32, values, length, factors, values);
    if (scale_type == Type::float16 || scale_type == Type::bfloat16) {
      kernels.run_pass({1, length, values, Type::float32, 0, halves, scale_type, 0});
      kernels.widen(scale_type, halves, length, nullptr, values);
    }
    uint8_t* const to = rounded + row * length;
    kernels.encode({Type::float8_e4m3fn, values, length, length, &one, nullptr, to, to, 0});
  }
  return rounded;
}

const uint8_t* doubled_fp4() {
  static const NibbleTable table = integer_values(Type::float4_e2m1fn, 2);
  return table.data();
}

}  // namespace oea::cpu
