#include "ops/spec/quant_matmul.h"

#include <cmath>

#include "ops/spec/checks.h"
#include "ops/spec/formats.h"
#include "ops/spec/grids.h"

namespace oea {
namespace {

using Slot = QuantMatmul::Input;

constexpr int kMaxBatchRank = 4;
constexpr int64_t kNzRows = 16, kNzColumns = 32;

constexpr TypeSet kIntegerCodes = {Type::int8, Type::uint8, Type::int4, Type::uint4, Type::int32};
constexpr TypeSet kFloatCodes = {Type::float8_e4m3fn, Type::float8_e5m2, Type::float4_e2m1fn};
constexpr TypeSet kScaleTypes = kFloatTypes | kPackedScaleTypes | TypeSet{Type::uint8, Type::float8_e8m0fnu};

constexpr auto& kNames = QuantMatmul::kInputNames;
constexpr TypeSet kInputTypes[] = {
    kIntegerCodes | kFloatCodes,                            // x1
    kIntegerCodes | kFloatCodes,                            // x2
    kScaleTypes,                                            // x1_scale
    kScaleTypes,                                            // x2_scale
    kPackedScaleTypes | TypeSet{Type::float32},             // y_scale
    {Type::int8, Type::uint8, Type::int32, Type::float32},  // x1_offset
    kFloatTypes,                                            // x2_offset
    {Type::float32},                                        // y_offset
    kFloatTypes | TypeSet{Type::int32},                     // bias
    kIntegerCodes | kFloatTypes,                            // x2_zero_point
};

struct CodeRange {
  int least, most;
};

CodeRange range_of(Type format) {
  const int codes = 1 << bit_width(format);
  if (format == Type::uint8 || format == Type::uint4) return {0, codes - 1};
  return {-codes / 2, codes / 2 - 1};
}

int64_t largest_factor(const MatmulOperand& operand) {
  const CodeRange range = range_of(operand.format);
  return operand.zero_point ? range.most - range.least : std::max(-range.least, range.most);
}

class Resolver {
 public:
  Resolver(const QuantMatmul& op, Inputs inputs, MatmulDescriptor& product) : op_(op), in_(inputs), d_(product) {}

  void resolve() {
    check_input_count(in_, kNames.size());
    read_formats();
    read_sizes();
    read_scales_and_zero_points();
    if (in_[Slot::kYScale]) read_y_scale();
    if (has_y_offset()) read_y_offset();
    if (in_[Slot::kBias]) read_bias();
    if (is_integer(op_.out_type)) check_integer_output();
    d_.weight_settled = weight_settled();
  }

 private:
  bool integer_codes() const { return is_integer(d_.x1.format); }

  // The vendor reads an empty y_offset as none. One of unknown size counts only where the call could take it.
  bool has_y_offset() const {
    const Tensor& offset = in_[Slot::kYOffset];
    if (!offset || offset.shape.known()) return offset && offset.shape.count() > 0;
    return is_a8w4() && !in_[Slot::kX1Offset] && !in_[Slot::kX2ZeroPoint] && !has_row_groups() &&
           in_[Slot::kBias].type != Type::int32;
  }

  bool is_a8w4() const { return d_.x1.format == Type::int8 && d_.x2.format == Type::int4 && !is_integer(op_.out_type); }
  bool has_row_groups() const { return d_.x1.scale.grouped() && d_.x1.scale.group_stride != kUnknown; }

  Type format_of(Slot slot) const {
    const Type type = in_[slot].type;
    if (!op_.hifloat8) return type == Type::int32 ? Type::int4 : type;
    if (type != Type::uint8) refuse<TypeRefusal>(kNames[slot], " is ", type, "; hifloat8=1 needs uint8 codes");
    return Type::hifloat8;
  }

  void read_formats() {
    for (int slot = 0; slot < static_cast<int>(kNames.size()); ++slot) {
      if (slot <= Slot::kX2) {
        check_required(kNames[slot], in_[slot], kInputTypes[slot]);
      } else {
        check_optional(kNames[slot], in_[slot], kInputTypes[slot]);
      }
    }
    d_.x1.format = format_of(Slot::kX1);
    d_.x2.format = format_of(Slot::kX2);
    if (integer_codes() != is_integer(d_.x2.format)) {
      refuse<TypeRefusal>("x2 is ", in_[Slot::kX2].type, "; with x1 of ", in_[Slot::kX1].type, " expected ",
                          integer_codes() ? kIntegerCodes : kFloatCodes);
    }
    if (integer_codes()) return;
    for (Slot slot : {Slot::kX1Offset, Slot::kX2Offset, Slot::kX2ZeroPoint}) {
      if (in_[slot]) refuse<TypeRefusal>(kNames[slot], " is given with ", d_.x1.format, "; it needs integer x1 and x2");
    }
    if (is_integer(op_.out_type)) {
      refuse<TypeRefusal>("out_type is ", op_.out_type, "; with x1 of ", d_.x1.format, " expected ", kFloatTypes);
    }
  }

  void read_nd(Slot slot, bool k_last, Matrix& matrix) const {
    const Tensor& tensor = in_[slot];
    check_rank(kNames[slot], tensor.shape, 2, 2 + kMaxBatchRank);
    const int64_t rows = dim_of(tensor.shape, -2);
    const int64_t columns = dim_product(dim_of(tensor.shape, -1), tensor.type == Type::int32 ? 8 : 1);
    matrix.batch = tensor.shape.ranked() ? tensor.shape.without_last(2) : tensor.shape;
    matrix.lines = k_last ? rows : columns;
    matrix.k = k_last ? columns : rows;
  }

  // The padding hides n, so the first operand with a value for each column gives it.
  int64_t n_of_padded_weight(int64_t tiles, int64_t tile) const {
    if (op_.n > 0) return op_.n;
    if (tiles == 0) return 0;
    for (Slot slot : {Slot::kBias, Slot::kYScale, Slot::kX2Scale, Slot::kX2Offset, Slot::kX2ZeroPoint}) {
      const Tensor& tensor = in_[slot];
      if (!tensor) continue;
      if (!tensor.shape.known() || tiles == kUnknown) return kUnknown;
      if (tensor.shape.count() == 1) continue;
      const Shape shape = is_paired(scale_type(slot), tensor.shape) ? tensor.shape.without_last() : tensor.shape;
      const auto fits = [&](int64_t dim) { return dim > 1 && ceil_div(dim, tile) == tiles; };
      if (op_.transpose_x2 && shape.rank() > 1 && slot != Slot::kBias && fits(shape[-2])) return shape[-2];
      if (fits(shape[-1])) return shape[-1];
    }
    refuse("x2 is in NZ format, whose padding hides n, and no scale or bias has a value for each column that fits ",
           in_[Slot::kX2].shape, "; give the attribute n");
  }

  void read_nz() {
    const Tensor& x2 = in_[Slot::kX2];
    check_required("x2 in NZ format", x2, {Type::int8, Type::float4_e2m1fn});
    check_rank("x2 in NZ format", x2.shape, 4, 4 + kMaxBatchRank);
    if (!may_equal(dim_of(x2.shape, -2), kNzRows) || !may_equal(dim_of(x2.shape, -1), kNzColumns)) {
      refuse("x2 has shape ", x2.shape, "; the NZ format ends in [", kNzRows, ", ", kNzColumns, "]");
    }
    const int n_axis = op_.transpose_x2 ? -3 : -4, k_axis = op_.transpose_x2 ? -4 : -3;
    const int64_t n_tile = op_.transpose_x2 ? kNzRows : kNzColumns, k_tile = op_.transpose_x2 ? kNzColumns : kNzRows;
    x2_.batch = x2.shape.ranked() ? x2.shape.without_last(4) : x2.shape;
    x2_.lines = n_of_padded_weight(dim_of(x2.shape, n_axis), n_tile);
    x2_.k = x1_.k;
    Shape tiles = {0, 0, kNzRows, kNzColumns};
    tiles[n_axis] = dim_ceil_div(x2_.lines, n_tile);
    tiles[k_axis] = dim_ceil_div(x2_.k, k_tile);
    if (!may_equal(tiles[n_axis], dim_of(x2.shape, n_axis)) || !may_equal(tiles[k_axis], dim_of(x2.shape, k_axis))) {
      refuse("x2 has shape ", x2.shape, "; k = ", Dim{x2_.k}, " and n = ", Dim{x2_.lines}, " in NZ format need ",
             tiles);
    }
  }

  void read_sizes() {
    read_nd(Slot::kX1, !op_.transpose_x1, x1_);
    op_.x2_nz ? read_nz() : read_nd(Slot::kX2, op_.transpose_x2, x2_);
    if (!may_equal(x1_.k, x2_.k)) {
      refuse("x1 of shape ", in_[Slot::kX1].shape, " has k = ", x1_.k, ", but x2 of shape ", in_[Slot::kX2].shape,
             " has k = ", x2_.k, "; expected x1 as ", op_.transpose_x1 ? "[k, m]" : "[m, k]", " and x2 as ",
             op_.transpose_x2 ? "[n, k]" : "[k, n]");
    }
    if (op_.n > 0 && !may_equal(op_.n, x2_.lines)) refuse("attribute n is ", op_.n, ", but x2 has n = ", x2_.lines);
    d_.m = x1_.lines;
    d_.n = x2_.lines;
    d_.k = x1_.k = x2_.k = first_known(x1_.k, x2_.k);
    check_dim("m", d_.m);
    check_dim("k", d_.k);
    check_dim("n", d_.n);

    const std::optional<Shape> batch = broadcast(x1_.batch, x2_.batch);
    if (!batch) refuse("the batch ", x1_.batch, " of x1 and the batch ", x2_.batch, " of x2 do not broadcast");
    d_.out.type = op_.out_type;
    d_.out.shape = d_.batch = *batch;
    if (d_.batch.ranked()) {
      d_.out.shape.push_back(d_.m);
      d_.out.shape.push_back(d_.n);
      d_.out.shape.count();
    }
    d_.x1.batch = x1_.batch;
    d_.x2.batch = x2_.batch;
    d_.x1.transposed = op_.transpose_x1;
    d_.x2.transposed = op_.transpose_x2;
    d_.x2.nz = op_.x2_nz;
  }

  Type scale_type(Slot slot) const {
    const bool scale = slot == Slot::kX1Scale || slot == Slot::kX2Scale;
    return scale && in_[slot].type == Type::uint8 ? Type::float8_e8m0fnu : in_[slot].type;
  }

  Layout layout_of(Slot slot, const Matrix& matrix) const { return lay_out(in_, slot, scale_type(slot), matrix); }

  // x2_offset has two meanings, both the vendor's.
  Slot weight_zero_point_slot() {
    const Tensor& offset = in_[Slot::kX2Offset];
    if (!offset) return Slot::kX2ZeroPoint;
    if (op_.out_type == Type::int8) {
      d_.out_offset = column_grid(Slot::kX2Offset);
      return Slot::kX2ZeroPoint;
    }
    if (d_.x1.format != Type::int4 || d_.x2.format != Type::int4 || op_.out_type == Type::int32) {
      refuse("x2_offset is given with ", d_.x1.format, " x ", d_.x2.format, " and out_type ", op_.out_type,
             "; it needs out_type int8, or int4 x int4 in groups. Give a weight's zero point as x2_zero_point");
    }
    if (in_[Slot::kX2ZeroPoint]) refuse("x2_offset and x2_zero_point both give the zero point of x2; expected one");
    check_rank("x2_offset", offset.shape, 2, 2 + kMaxBatchRank);
    return Slot::kX2Offset;
  }

  // Only the attribute and x2's side set the length of a group, so a weight can be packed before x1 is seen.
  void read_scales_and_zero_points() {
    const Layout x2_scale = layout_of(Slot::kX2Scale, x2_);
    const Layout x2_zero_point = layout_of(weight_zero_point_slot(), x2_);
    const Layout x1_scale = layout_of(Slot::kX1Scale, x1_);
    const Layout x1_offset = layout_of(Slot::kX1Offset, x1_);
    int64_t length = op_.group_k();
    if (length == 0) length = x2_scale.derived_group_length(d_.k);
    if (length == 0) length = x2_zero_point.derived_group_length(d_.k);

    d_.x2.scale = x2_scale.over_groups(d_.k, length);
    d_.x2.zero_point = x2_zero_point.over_groups(d_.k, length);
    d_.x1.scale = x1_scale.over_groups(d_.k, length);
    d_.x1.zero_point = x1_offset.over_groups(d_.k, length);
    const bool several_groups = length > 0 && (d_.k == kUnknown || length < d_.k);
    d_.group_k = several_groups ? length : 0;
    if (several_groups && d_.k != kUnknown && !grouped(d_.x1) && !grouped(d_.x2) && x1_sizes_known()) {
      refuse("group_size has K = ", length, ", but no scale or zero point has ", ceil_div(d_.k, length),
             " values along k = ", d_.k, "; expected group_size 0 for scales by tensor, token or channel");
    }
    d_.mode = x1_scale.paired || x2_scale.paired ? MatmulMode::mx : mode_by_granularity();
    if (op_.out_type == Type::int32) d_.x1.scale = d_.x2.scale = Grid{};
  }

  bool x1_sizes_known() const {
    return in_[Slot::kX1].shape.known() || (!in_[Slot::kX1Scale] && !in_[Slot::kX1Offset]);
  }

  static bool grouped(const MatmulOperand& operand) { return operand.scale.grouped() || operand.zero_point.grouped(); }

  MatmulMode mode_by_granularity() const {
    const Grid &x1 = d_.x1.scale, &x2 = d_.x2.scale;
    if (x1.lines_per_value > 1 || op_.group_m() > 1) return MatmulMode::b_b;
    if (x2.lines_per_value > 1 || op_.group_n() > 1 || grouped(d_.x1)) return MatmulMode::g_b;
    if (grouped(d_.x2)) return MatmulMode::k_g;
    const bool per_token = x1.line_stride != 0 || x1.batch_stride != 0;
    const bool per_channel = x2.line_stride != 0 || x2.batch_stride != 0;
    if (per_token) return per_channel ? MatmulMode::k_c : MatmulMode::k_t;
    return per_channel ? MatmulMode::t_c : MatmulMode::t_t;
  }

  Grid column_grid(Slot slot) const {
    const Tensor& tensor = in_[slot];
    Grid grid;
    grid.input = slot;
    grid.type = tensor.type;
    grid.line_stride = tensor.shape.count() == 1 ? 0 : 1;
    if (!may_be_single(tensor.shape) && !may_be_row(tensor.shape, d_.n)) {
      refuse(kNames[slot], " has shape ", tensor.shape, "; expected one element or [n] = [", Dim{d_.n}, "]",
             slot == Slot::kBias ? ", or the output's batch followed by [1, n]" : "");
    }
    return grid;
  }

  void forbid(std::initializer_list<Slot> slots, const char* beside) const {
    for (Slot slot : slots) {
      if (in_[slot]) refuse(kNames[slot], " is given with ", beside, ", which takes none");
    }
  }

  void read_y_scale() {
    if (d_.x2.format != Type::float4_e2m1fn || d_.x1.format != Type::float8_e4m3fn) {
      refuse<TypeRefusal>("y_scale is given with ", d_.x1.format, " x ", d_.x2.format,
                          "; it needs float8_e4m3fn x float4_e2m1fn");
    }
    check_required("x2_scale beside y_scale", in_[Slot::kX2Scale], {Type::float16, Type::bfloat16});
    forbid({Slot::kX1Scale, Slot::kBias}, "y_scale (the T-CG mode)");
    d_.mode = MatmulMode::t_cg;
    d_.y_scale = column_grid(Slot::kYScale);
    if (d_.group_k == 0) d_.group_k = std::max<int64_t>(d_.k, 1);
  }

  void read_y_offset() {
    if (!is_a8w4()) {
      refuse<TypeRefusal>("y_offset is given with ", d_.x1.format, " x ", d_.x2.format, " and out_type ", op_.out_type,
                          "; it needs int8 x int4 and a float output");
    }
    forbid({Slot::kX1Offset, Slot::kX2ZeroPoint}, "y_offset (A8W4)");
    if (has_row_groups()) {
      refuse("x1_scale has shape ", in_[Slot::kX1Scale].shape, "; with y_offset expected no groups along k");
    }
    d_.y_offset = column_grid(Slot::kYOffset);
  }

  void read_bias() {
    const Tensor& bias = in_[Slot::kBias];
    const Shape& shape = bias.shape;
    const bool per_batch = shape.rank() > 2 && shape.without_last(2).count() != 1 && may_equal(shape[-2], 1) &&
                           may_equal(shape[-1], d_.n) && may_equal(shape.without_last(2), d_.batch);
    d_.bias = per_batch ? Grid{Slot::kBias, bias.type, d_.n, 1} : column_grid(Slot::kBias);

    if (bias.type == Type::int32 && (!integer_codes() || has_groups() || d_.y_offset)) {
      refuse<TypeRefusal>("bias is int32, which needs integer x1 and x2 without groups along k or y_offset; expected ",
                          kFloatTypes);
    }
    const bool whole_k_scales = op_.group_size == 0 && d_.mode <= MatmulMode::k_c;
    const bool before = bias.type == Type::int32 || (!integer_codes() && whole_k_scales && !op_.bias_after_scale);
    d_.bias_position = before ? BiasPosition::before_scales : BiasPosition::after_scales;
  }

  bool has_groups() const { return d_.group_k > 0 && d_.k != kUnknown; }

  void check_whole_zero_points(const MatmulOperand& operand) const {
    const Tensor& tensor = in_[operand.zero_point.input];
    if (!tensor.data || tensor.type == operand.format) return;
    const CodeRange range = range_of(operand.format);
    for (int64_t index = 0, count = tensor.shape.count(); index < count; ++index) {
      const float value = element_value(tensor.type, tensor.data, index);
      if (value >= range.least && value <= range.most && value == std::floor(value)) continue;
      refuse(kNames[operand.zero_point.input], " holds ", value, "; out_type ", op_.out_type,
             " needs whole zero points from ", range.least, " to ", range.most);
    }
  }

  void check_integer_output() const {
    if (has_groups()) refuse("out_type is ", op_.out_type, "; with groups along k expected ", kFloatTypes);
    if (op_.out_type == Type::int32 && d_.bias && d_.bias.type != Type::int32) {
      refuse<TypeRefusal>("bias is ", d_.bias.type, "; with out_type int32 expected int32");
    }
    if (d_.k > longest_exact_k(d_)) {
      refuse("k is ", d_.k, ", so long that an int32 sum could overflow; out_type ", op_.out_type, " takes at most ",
             longest_exact_k(d_), ", a float output any k");
    }
    check_whole_zero_points(d_.x1);
    check_whole_zero_points(d_.x2);
  }

  bool weight_settled() const {
    for (Slot slot : {Slot::kX2, Slot::kX2Scale, Slot::kX2Offset, Slot::kX2ZeroPoint, Slot::kYScale, Slot::kYOffset}) {
      if (in_[slot] && !in_[slot].shape.known()) return false;
    }
    return d_.k != kUnknown && d_.n != kUnknown;
  }

  const QuantMatmul& op_;
  Inputs in_;
  MatmulDescriptor& d_;
  Matrix x1_{true, op_.transpose_x1, {}, 0, 0, op_.group_m(), op_.group_k()};
  Matrix x2_{false, op_.transpose_x2, {}, 0, 0, op_.group_n(), op_.group_k()};
};

}  // namespace

MatmulDescriptor resolve(const QuantMatmul& op, Inputs inputs) {
  MatmulDescriptor product;
  Resolver(op, inputs, product).resolve();
  return product;
}

int64_t longest_exact_k(const MatmulDescriptor& product) {
  if (!is_integer(product.x1.format)) return kMaxDim;
  const int64_t x1_shift = product.y_offset ? 8 : 0;
  return INT32_MAX / ((largest_factor(product.x1) + x1_shift) * largest_factor(product.x2));
}

const char* name_of(MatmulMode mode) {
  constexpr const char* kModes[] = {"T-T", "T-C", "K-T", "K-C", "K-G", "G-B", "B-B", "MX", "T-CG"};
  return kModes[static_cast<int>(mode)];
}

}  // namespace oea
