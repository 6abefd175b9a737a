// QuantMatmulV5: its attributes, and the descriptor that a call resolves to.
#pragma once

#include <array>

#include "ops/spec/tensor.h"

namespace oea {

struct QuantMatmul {
  enum Input { kX1, kX2, kX1Scale, kX2Scale, kYScale, kX1Offset, kX2Offset, kYOffset, kBias, kX2ZeroPoint };
  static constexpr std::array<const char*, 10> kInputNames = {
      "x1", "x2", "x1_scale", "x2_scale", "y_scale", "x1_offset", "x2_offset", "y_offset", "bias", "x2_zero_point"};

  bool transpose_x1 = false, transpose_x2 = false;
  int64_t group_size = 0;
  Type out_type = Type::float32;
  bool hifloat8 = false;
  bool x2_nz = false;
  int64_t n = 0;
  bool bias_after_scale = false;

  // The fields of group_size. Zero leaves one to the shapes.
  int64_t group_k() const { return group_size & 0xFFFF; }
  int64_t group_n() const { return group_size >> 16 & 0xFFFF; }
  int64_t group_m() const { return group_size >> 32; }
};

// Where a scale, zero point or bias keeps its value for a batch, a line (a row of x1 or a column of x2) and a
// group along k. A stride of 0 shares one value along that axis.
struct Grid {
  int input = -1;            // its slot, or -1 when absent
  Type type = Type::none;    // E8M0 carried as uint8 reads float8_e8m0fnu here
  int64_t batch_stride = 0;  // over the flattened batch of its operand (of the output, for a bias)
  int64_t line_stride = 0, lines_per_value = 1;
  int64_t group_stride = 0, pair_stride = 0;  // MX stores groups in pairs; elsewhere pair_stride = 2 * group_stride

  explicit operator bool() const { return input >= 0; }
  bool grouped() const { return group_stride != 0; }  // false whenever k has a single group
  int64_t index(int64_t batch, int64_t line, int64_t group = 0) const {
    if (lines_per_value > 1) line /= lines_per_value;
    return batch * batch_stride + line * line_stride + group / 2 * pair_stride + group % 2 * group_stride;
  }
};

struct MatmulOperand {
  Type format = Type::none;  // of one code: int4 inside int32, hifloat8 inside uint8
  bool transposed = false;
  bool nz = false;
  Shape batch;
  Grid scale;       // absent for int32 output, which ignores scales
  Grid zero_point;  // x1_offset; x2_zero_point, or x2_offset in A4W4. Subtracted from the codes.
};

enum class MatmulMode { t_t, t_c, k_t, k_c, k_g, g_b, b_b, mx, t_cg };

enum class BiasPosition { before_scales, after_scales };  // an int32 bias is always before

struct MatmulDescriptor {
  MatmulMode mode = MatmulMode::t_t;
  MatmulOperand x1, x2;
  int64_t m = 0, k = 0, n = 0;
  int64_t group_k = 0;  // 0 when no scale or zero point varies along k; in T-CG always the group's length
  Shape batch;          // of the output
  Grid bias;
  BiasPosition bias_position = BiasPosition::after_scales;
  Grid y_scale;     // T-CG
  Grid y_offset;    // A8W4: the product then uses x1 - 8
  Grid out_offset;  // x2_offset with int8 output
  Tensor out;       // type and shape only

  // False while unknown dimensions leave k, n, group_k, x2, y_scale or y_offset open. Once true, they are the same
  // for every call that resolves, so the weight can be packed.
  bool weight_settled = false;
};

// For an integer output, also checks the values of the zero points that have data.
MatmulDescriptor resolve(const QuantMatmul& op, Inputs inputs);

// The longest k whose integer sum always fits int32. Past it, integer output is refused.
int64_t longest_exact_k(const MatmulDescriptor& product);

const char* name_of(MatmulMode mode);

}  // namespace oea
