// Reads a scale, zero point or bias through its Grid, whatever its type.
#pragma once

#include "ops/spec/formats.h"
#include "ops/spec/quant_matmul.h"

namespace oea::cpu {

class GridReader {
 public:
  // An absent grid reads as `absent` everywhere.
  GridReader(const Grid& grid, Inputs inputs, float absent)
      : grid_(grid), data_(inputs[grid.input].data), absent_(absent) {}

  // Doubles hold every int32 exactly.
  double at(int64_t batch, int64_t line, int64_t group = 0) const {
    if (!grid_) return absent_;
    const int64_t index = grid_.index(batch, line, group);
    return grid_.type == Type::int32 ? static_cast<const int32_t*>(data_)[index] : static_cast<double>(value(index));
  }

  void read_lines(int64_t batch, int64_t first_line, int64_t count, int64_t group, float* to) const {
    if (grid_ && grid_.lines_per_value == 1) {
      return read_strided(grid_.index(batch, first_line, group), grid_.line_stride, count, to);
    }
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(at(batch, first_line + i, group));
  }

  void read_groups(int64_t batch, int64_t line, int64_t count, float* to) const {
    if (grid_ && grid_.pair_stride == 2 * grid_.group_stride) {
      return read_strided(grid_.index(batch, line), grid_.group_stride, count, to);
    }
    for (int64_t group = 0; group < count; ++group) to[group] = static_cast<float>(at(batch, line, group));
  }

 private:
  float value(int64_t index) const {
    return grid_.type == Type::float32 ? static_cast<const float*>(data_)[index]
                                       : element_value(grid_.type, data_, index);
  }

  void read_strided(int64_t start, int64_t stride, int64_t count, float* to) const {
    if (stride == 0) {
      std::fill_n(to, count, value(start));
    } else if (grid_.type == Type::float32) {
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const float*>(data_)[start + i * stride];
    } else if (bit_width(grid_.type) == 8) {
      const float* values = code_values(grid_.type);
      for (int64_t i = 0; i < count; ++i) to[i] = values[static_cast<const uint8_t*>(data_)[start + i * stride]];
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = value(start + i * stride);
    }
  }

  Grid grid_;
  const void* data_;
  float absent_;
};

}  // namespace oea::cpu
