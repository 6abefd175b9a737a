#include "ops/spec/layers.h"

#include "ops/spec/checks.h"

namespace oea {
namespace {

constexpr TypeSet kFloat32 = {Type::float32}, kBytes = {Type::int8, Type::uint8};

// The operand at `slot`, which belongs to `step`.
const Tensor& step_operand(const Step& step, Inputs inputs, int slot, TypeSet types) {
  const Tensor& operand = inputs[slot];
  if (!operand) refuse("input ", slot, ", an operand of step ", name_of(step.kind), ", is missing");
  if (!types.has(operand.type)) {
    refuse<TypeRefusal>("input ", slot, ", an operand of step ", name_of(step.kind), ", is ", operand.type,
                        "; expected ", types);
  }
  operand.shape.count();
  return operand;
}

// Checks the operands of a step that takes one value, or one for each of `columns`.
void check_column_operands(const Step& step, Inputs inputs, int64_t columns) {
  for (int index = 0; index < operand_count(step.kind); ++index) {
    const int slot = step.operand + index;
    const Shape& shape = step_operand(step, inputs, slot, index == 0 ? kFloat32 : kBytes).shape;
    if (may_be_single(shape) || may_be_row(shape, columns)) continue;
    refuse("input ", slot, ", an operand of step ", name_of(step.kind), ", has shape ", shape, "; expected one element",
           columns == 1 ? "" : " or " + Shape{columns}.text());
  }
}

void apply_step(const Step& step, Inputs inputs, Shape& shape) {
  switch (step.kind) {
    case Step::add:
    case Step::mul:
    case Step::div: {
      const Shape& operand = step_operand(step, inputs, step.operand, kFloat32).shape;
      const std::optional<Shape> result = broadcast(shape, operand);
      if (!result) {
        refuse("input ", step.operand, ", the operand of step ", name_of(step.kind), ", has shape ", operand,
               "; expected one that broadcasts with ", shape);
      }
      shape = *result;
      shape.count();
      break;
    }
    case Step::swiglu:
      if (!shape.ranked()) break;
      if (shape.rank() == 0 || shape[-1] % 2 == 1) {
        refuse("step swiglu is given shape ", shape, "; expected an even last dimension");
      }
      shape[-1] = dim_ceil_div(shape[-1], 2);
      break;
    case Step::quantize:
    case Step::dequantize:
      check_column_operands(step, inputs, shape.ranked() && shape.rank() == 0 ? 1 : dim_of(shape, -1));
      break;
    case Step::lookup:
      check_shape("the table of step lookup", step_operand(step, inputs, step.operand, kFloat32).shape, {256},
                  "[codes]");
      break;
    default:
      break;
  }
}

int slots_after(const std::vector<Step>& steps, int first) {
  return steps.empty() ? first : steps.back().operand + operand_count(steps.back().kind);
}

// The size of one head, from the width that `heads` of them take.
int64_t head_size_of(const char* name, const Shape& shape, int64_t heads) {
  const int64_t width = dim_of(shape, 2);
  if (width == kUnknown) return kUnknown;
  if (width == 0 || width % heads != 0) {
    refuse(name, " has shape ", shape, "; expected a last dimension that holds ", heads, " heads of equal size");
  }
  check_dim("the last dimension of query", width);
  return width / heads;
}

void check_pair(const char* first, const char* second, const Tensor& a, const Tensor& b, TypeSet types) {
  if (!a && !b) return;
  check_required(first, a, types);
  check_required(second, b, types);
}

void read_projections(const Attention& op, Inputs inputs, AttentionDescriptor& attention) {
  const Tensor &query = inputs[Attention::kQuery], &key = inputs[Attention::kKey], &value = inputs[Attention::kValue];
  check_required("query", query, {Type::float32, Type::int8});
  check_pair("key", "value", key, value, {query.type});
  check_rank("query", query.shape, 3, 3);
  attention.batch = dim_of(query.shape, 0);
  attention.new_keys = attention.queries = dim_of(query.shape, 1);
  attention.head_size = head_size_of("query", query.shape, key ? op.heads : op.heads + 2 * op.kv_heads);
  if (!key) return;
  constexpr const char* kAxes = "[batch, keys, kv_num_heads * head size]";
  const int64_t width = dim_product(op.kv_heads, attention.head_size);
  check_shape("key", key.shape, {attention.batch, kUnknown, width}, kAxes);
  check_shape("value", value.shape, {attention.batch, dim_of(key.shape, 1), width}, kAxes);
  attention.new_keys = first_known(dim_of(key.shape, 1), dim_of(value.shape, 1));
}

void read_past(const Attention& op, Inputs inputs, AttentionDescriptor& attention) {
  const Tensor &key = inputs[Attention::kPastKey], &value = inputs[Attention::kPastValue];
  check_pair("past_key", "past_value", key, value, kFloat32);
  if (!key) return;
  constexpr const char* kAxes = "[batch, kv_num_heads, past keys, head size]";
  Shape expected = {attention.batch, op.kv_heads, kUnknown, attention.head_size};
  check_shape("past_key", key.shape, expected, kAxes);
  expected[2] = dim_of(key.shape, 2);
  check_shape("past_value", value.shape, expected, kAxes);
  attention.past_keys = first_known(expected[2], dim_of(value.shape, 2));
}

void check_rotation(Inputs inputs, const AttentionDescriptor& attention) {
  const Tensor &cos = inputs[Attention::kCos], &sin = inputs[Attention::kSin];
  check_pair("cos", "sin", cos, sin, kFloat32);
  if (!cos) return;
  if (!may_equal(attention.queries, attention.new_keys)) {
    refuse("cos and sin are given with ", attention.queries, " queries and ", attention.new_keys,
           " new keys; expected as many of each");
  }
  if (attention.head_size % 2 == 1) refuse("the head size is ", attention.head_size, "; cos and sin need an even one");
  check_rank("cos", cos.shape, 3, 3);
  const int64_t batch = may_equal(dim_of(cos.shape, 0), 1) ? dim_of(cos.shape, 0) : attention.batch;
  const Shape expected = {batch, attention.queries, attention.head_size};
  check_shape("cos", cos.shape, expected, "[1 or batch, queries, head size]");
  check_shape("sin", sin.shape, cos.shape.known() ? cos.shape : expected, "the shape of cos");
}

void check_mask(const Attention& op, const Tensor& mask, const Shape& scores) {
  check_optional("mask", mask, {Type::float32, Type::boolean});
  if (!mask) return;
  const auto adds_mask = [](const Step& step) { return step.kind == Step::mask; };
  if (std::none_of(op.score_steps.begin(), op.score_steps.end(), adds_mask)) {
    refuse("mask is given, but score_steps never adds it; expected the step mask among them");
  }
  check_rank("mask", mask.shape, 0, scores.rank());
  for (int axis = -mask.shape.rank(); axis < 0; ++axis) {
    if (mask.shape[axis] == 1 || may_equal(mask.shape[axis], scores[axis])) continue;
    refuse("mask has shape ", mask.shape, "; expected one that broadcasts to [batch, heads, queries, keys] = ", scores);
  }
}

void check_quantization(const Attention& op, Inputs inputs) {
  const Tensor &scales = inputs[Attention::kScales], &zero_points = inputs[Attention::kZeroPoints];
  if (inputs[Attention::kQuery].type != Type::int8) {
    if (scales || zero_points) refuse<TypeRefusal>("query is float32; with scales and zero_points expected int8");
    return;
  }
  if (op.product_type != Type::float32)
    refuse<TypeRefusal>("query is int8; with product_type bfloat16 expected float32");
  check_required("scales", scales, kFloat32);
  check_required("zero_points", zero_points, {Type::int8});
  check_shape("scales", scales.shape, {3}, "[query, key and value]");
  check_shape("zero_points", zero_points.shape, {3}, "[query, key and value]");
  if (inputs[Attention::kPastKey] || inputs[Attention::kCos]) {
    refuse<TypeRefusal>("query is int8; with past_key, past_value, cos or sin expected float32");
  }
}

}  // namespace

const char* name_of(Step::Kind kind) {
  constexpr const char* kNames[] = {"add",  "mul",    "div",      "relu",       "gelu",   "gelu_tanh",
                                    "silu", "swiglu", "quantize", "dequantize", "lookup", "mask"};
  return kNames[kind];
}

int operand_count(Step::Kind kind) {
  if (kind == Step::quantize || kind == Step::dequantize) return 2;
  return kind == Step::add || kind == Step::mul || kind == Step::div || kind == Step::lookup ? 1 : 0;
}

Tensor resolve(const Elementwise& op, Inputs inputs) {
  check_required("x", inputs[0], kFloat32 | kBytes);
  check_input_count(inputs, slots_after(op.steps, 1));
  Tensor y{op.out_type, inputs[0].shape};
  for (const Step& step : op.steps) apply_step(step, inputs, y.shape);
  if (op.out_type == Type::float32) return y;

  const Step* last = op.steps.empty() ? nullptr : &op.steps.back();
  if (!last || (last->kind != Step::quantize && last->kind != Step::lookup)) {
    refuse("out_type is ", op.out_type, "; expected quantize or lookup as the last step, or out_type float32");
  }
  if (last->kind == Step::quantize) step_operand(*last, inputs, last->operand + 1, {op.out_type});
  return y;
}

Tensor resolve(const Normalize&, Inputs inputs) {
  const Tensor &x = inputs[Normalize::kX], &scale = inputs[Normalize::kScale], &bias = inputs[Normalize::kBias];
  check_input_count(inputs, Normalize::kBias + 1);
  check_required("x", x, kFloat32);
  check_required("scale", scale, kFloat32);
  check_optional("bias", bias, kFloat32);
  check_rank("x", x.shape, 1, Shape::kMaxRank);
  check_dim("the last dimension of x", dim_of(x.shape, -1));
  Shape row = {dim_of(x.shape, -1)};
  check_shape("scale", scale.shape, row, "[last dimension of x]");
  row[0] = first_known(row[0], dim_of(scale.shape, 0));
  if (bias) check_shape("bias", bias.shape, row, "[last dimension of x]");
  Tensor y{Type::float32, x.shape};
  if (y.shape.ranked()) y.shape[-1] = row[0];
  return y;
}

AttentionDescriptor resolve(const Attention& op, Inputs inputs) {
  check_input_count(inputs, slots_after(op.probability_steps, slots_after(op.score_steps, Attention::kFirstOperand)));
  AttentionDescriptor attention;
  read_projections(op, inputs, attention);
  read_past(op, inputs, attention);
  check_rotation(inputs, attention);
  check_quantization(op, inputs);
  const bool keys_known = attention.past_keys != kUnknown && attention.new_keys != kUnknown;
  const int64_t keys = keys_known ? attention.past_keys + attention.new_keys : kUnknown;
  check_dim("the number of queries", attention.queries);
  check_dim("the number of keys", keys);
  check_mask(op, inputs[Attention::kMask], {attention.batch, op.heads, attention.queries, keys});
  for (const Step& step : op.score_steps) check_column_operands(step, inputs, 1);
  for (const Step& step : op.probability_steps) check_column_operands(step, inputs, 1);

  attention.out = {Type::float32, {attention.batch, attention.queries, dim_product(op.heads, attention.head_size)}};
  if (inputs[Attention::kQuery].type == Type::float32) {
    attention.present = {Type::float32, {attention.batch, op.kv_heads, keys, attention.head_size}};
    attention.present.shape.count();
  }
  return attention;
}

}  // namespace oea
