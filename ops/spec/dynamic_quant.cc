#include "ops/spec/dynamic_quant.h"

#include "ops/spec/checks.h"

namespace oea {
namespace {

constexpr int kMaxRank = 8;
constexpr int64_t kMaxExperts = 1024;

Tensor codes_of(const DynamicQuant& op, const Shape& x, int64_t k) {
  const int64_t codes_per_unit = op.dst_type == Type::int32 ? 8 : bit_width(op.dst_type) == 4 ? 2 : 1;
  if (k != kUnknown && k % codes_per_unit != 0) {
    refuse("x has shape ", x, "; dst_type ", op.dst_type, " needs a last dimension that is a multiple of ",
           codes_per_unit);
  }
  Tensor y{op.dst_type == Type::hifloat8 ? Type::uint8 : op.dst_type, x};
  if (op.dst_type == Type::int32 && k != kUnknown) y.shape[-1] = k / 8;
  return y;
}

Shape scale_shape(const DynamicQuant& op, const Shape& x) {
  if (op.mode == QuantMode::pertensor) return {1};
  if (!x.ranked()) return x;
  Shape shape = x.without_last();
  if (op.mode == QuantMode::perchannel) shape[-1] = x[-1];
  if (op.mode != QuantMode::pergroup) return shape;
  const int64_t groups = dim_ceil_div(x[-1], op.group_size);
  const bool paired = op.scale_type == Type::float8_e8m0fnu;
  shape.push_back(paired ? dim_ceil_div(groups, 2) : groups);
  if (paired) shape.push_back(2);
  return shape;
}

void check_expert_rows(const int32_t* ends, int64_t experts, int64_t rows) {
  int64_t start = 0;
  for (int64_t expert = 0; expert < experts; start = ends[expert++]) {
    if (ends[expert] < start) {
      refuse("group_index[", expert, "] is ", ends[expert], "; expected at least ", start,
             ", as it holds each expert's end row and never decreases");
    }
  }
  if (!may_equal(start, rows)) refuse("group_index ends at ", start, "; expected ", rows, ", the number of rows of x");
}

int64_t count_experts(const DynamicQuant& op, const Tensor& smooth, const Tensor& group_index,
                      const QuantDescriptor& quant) {
  if (!smooth) refuse("group_index is given without smooth_scales; expected smooth_scales of shape [experts, k]");
  if (op.mode == QuantMode::pertensor || op.mode == QuantMode::perchannel) {
    refuse("group_index is given with quant_mode pertensor or perchannel; expected pertoken or pergroup");
  }
  check_rank("group_index", group_index.shape, 1, 1);
  check_shape("smooth_scales", smooth.shape, {dim_of(group_index.shape, 0), quant.k}, "[length of group_index, k]");
  const int64_t experts = first_known(dim_of(group_index.shape, 0), dim_of(smooth.shape, 0));
  if (experts == 0 || experts > kMaxExperts) {
    refuse("group_index has ", experts, " experts; expected 1 to ", kMaxExperts);
  }
  if (group_index.data && group_index.shape.known()) check_expert_rows(group_index.as<int32_t>(), experts, quant.rows);
  return experts;
}

}  // namespace

QuantDescriptor resolve(const DynamicQuant& op, Inputs inputs) {
  const Tensor& x = inputs[DynamicQuant::kX];
  const Tensor& smooth = inputs[DynamicQuant::kSmoothScales];
  const Tensor& group_index = inputs[DynamicQuant::kGroupIndex];
  check_input_count(inputs, DynamicQuant::kGroupIndex + 1);
  check_required("x", x, kFloatTypes);
  check_optional("smooth_scales", smooth, {x.type, Type::float32});
  check_optional("group_index", group_index, {Type::int32});
  const bool dynamic_quantize_linear = op.dst_type == Type::uint8 && op.mode == QuantMode::pertensor;
  check_rank("x", x.shape, dynamic_quantize_linear ? 0 : 2, kMaxRank);

  QuantDescriptor quant;
  quant.format = op.dst_type == Type::int32 ? Type::int4 : op.dst_type;
  quant.rows = quant.k = x.shape.ranked() ? 1 : kUnknown;
  if (x.shape.rank() > 0) {
    quant.rows = x.shape.without_last().count();
    quant.k = x.shape[-1];
  }
  check_dim("the last dimension of x", quant.k);
  if (op.hadamard_size && quant.k != kUnknown && quant.k % op.hadamard_size) {
    refuse("x has shape ", x.shape,
           "; expected a last dimension that is a multiple of hadamard_size = ", op.hadamard_size);
  }

  if (group_index) {
    quant.experts = count_experts(op, smooth, group_index, quant);
  } else if (smooth && op.mode == QuantMode::perchannel) {
    check_shape("smooth_scales", smooth.shape, {dim_of(x.shape, -2)}, "[second-last dimension of x]");
  } else if (smooth) {
    check_shape("smooth_scales", smooth.shape, {quant.k}, "[last dimension of x]");
  }

  quant.y = codes_of(op, x.shape, quant.k);
  quant.scale = {op.scale_type == Type::float32 ? Type::float32 : Type::uint8, scale_shape(op, x.shape)};
  if (!op.symmetric) quant.offset = quant.scale;
  return quant;
}

}  // namespace oea
