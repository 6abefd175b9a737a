#include "ops/ascend/known_case.h"

#include <cmath>

#include "ops/ascend/product_layout.h"
#include "ops/spec/formats.h"

namespace oea::ascend {

KnownCase::KnownCase(const ProductForm& form, CaseSize size) {
  constexpr float kResult = 16;  // its typical size, which suits int8 and float16 alike
  const ProductMode& mode = *form.mode;
  // Blocks of lines are tested only where there are two of them.
  const int64_t m = std::max(size.m, mode.x1_scale.lines_per_value + 1);
  const int64_t n = round_up(std::max(size.n, mode.x2_scale.lines_per_value + 1), mode.n_multiple);
  const int64_t k = round_up(std::max(size.k, mode.group_k + 1), mode.k_multiple);
  const int64_t groups = mode.group_k ? ceil_div(k, mode.group_k) : 1;

  QuantMatmul op;
  op.transpose_x2 = transposes_x2(mode);
  op.group_size = mode.group_size;
  op.out_type = form.out;
  op.hifloat8 = form.x1 == Type::hifloat8;
  group_.nodes[0].op = op;

  Shape x1{m, k}, x2 = op.transpose_x2 ? Shape{n, k} : Shape{k, n};
  if (form.stacked) std::tie(x1, x2) = std::pair<Shape, Shape>({2, m, k}, {2, n, k});
  float sum = std::sqrt(static_cast<float>(k));
  sum *= add_codes(QuantMatmul::kX1, form.x1, op.hifloat8 ? Type::uint8 : form.x1, x1);
  sum *= add_codes(QuantMatmul::kX2, form.x2, op.hifloat8 ? Type::uint8 : form.x2, x2);

  const float scale = kResult / sum, x2_scale = mode.y_scale ? 1 : scale;
  add_numbers(QuantMatmul::kX1Scale, mode.x1_scale.type, shape_of(mode.x1_scale, m, groups), 0.5f, 2);
  add_numbers(QuantMatmul::kX2Scale, mode.x2_scale.type, shape_of(mode.x2_scale, n, groups), x2_scale / 2,
              x2_scale * 2);
  add_numbers(QuantMatmul::kX2Offset, mode.x2_zero_point.type, shape_of(mode.x2_zero_point, n, groups), -4, 4);
  if (mode.y_scale) add_numbers(QuantMatmul::kYScale, Type::uint64, {1, n}, scale / 2, scale * 2);
  if (mode.y_offset) add_numbers(QuantMatmul::kYOffset, Type::float32, {n}, -kResult, kResult);
  if (form.out == Type::int8) add_numbers(QuantMatmul::kX2Offset, Type::float32, {n}, -kResult, kResult);
  const float bias = form.bias == Type::int32 || mode.bias_position == BiasPosition::before_scales ? sum : kResult;
  add_numbers(QuantMatmul::kBias, form.bias, {n}, -bias, bias);
  add_outputs(1);
}

KnownCase::KnownCase(const QuantForm& form, CaseSize size) {
  constexpr int64_t kExperts = 3;
  const int64_t rows = std::max(size.m, kExperts), k = round_up(size.k, 32);
  DynamicQuant op;
  op.dst_type = form.format;
  op.symmetric = form.symmetric;
  op.mode = form.mode;
  group_.nodes[0].op = op;

  add_numbers(DynamicQuant::kX, form.x, {rows, k}, -2, 5);
  if (form.smoothing == QuantForm::smoothed) {
    add_numbers(DynamicQuant::kSmoothScales, form.x, {form.mode == QuantMode::perchannel ? rows : k}, 0.5f, 2);
  } else if (form.smoothing == QuantForm::experts) {
    add_numbers(DynamicQuant::kSmoothScales, form.x, {kExperts, k}, 0.5f, 2);
    auto* ends = static_cast<int32_t*>(add_input(DynamicQuant::kGroupIndex, Type::int32, {kExperts}));
    for (int64_t expert = 0; expert < kExperts; ++expert) ends[expert] = rows * (expert + 1) / kExperts;
  }
  add_outputs(form.symmetric ? 2 : 3);
}

void* KnownCase::add_input(int slot, Type type, const Shape& shape) {
  void* data = data_.emplace_back(Tensor{type, shape}.bytes()).data();
  std::vector<int>& inputs = group_.nodes[0].inputs;
  inputs.resize(std::max<size_t>(inputs.size(), slot + 1), kAbsent);
  inputs[slot] = static_cast<int>(group_.values.size());
  group_.values.push_back({{type, shape, data}, slot != 0});
  return data;
}

void KnownCase::add_outputs(int count) {
  for (int output = 0; output < count; ++output) {
    group_.nodes[0].outputs.push_back(static_cast<int>(group_.values.size()));
    group_.values.push_back({{}, false, true});
  }
}

// Gives the root mean square of the values drawn from.
float KnownCase::add_codes(int slot, Type format, Type carrier, const Shape& shape) {
  const int width = bit_width(format);
  const float largest = is_integer(format) ? 128 : 16;
  std::vector<uint8_t> codes;
  float squares = 0;
  for (int code = 0; code < 1 << width; ++code) {
    const float value = code_values(format)[code];
    if (!(std::fabs(value) <= largest)) continue;
    codes.push_back(static_cast<uint8_t>(code));
    squares += value * value;
  }
  auto* bytes = static_cast<uint8_t*>(add_input(slot, carrier, shape));
  for (int64_t i = 0, count = shape.count(); i < count; ++i) {
    bytes[i * width / 8] |= codes[random_() % codes.size()] << (i * width % 8);
  }
  return std::sqrt(squares / codes.size());
}

void KnownCase::add_numbers(int slot, Type type, const Shape& shape, float low, float high) {
  if (type == Type::none) return;
  void* data = add_input(slot, type, shape);
  std::uniform_real_distribution<float> draw(low, high);
  for (int64_t i = 0, count = shape.count(); i < count; ++i) {
    const float value = draw(random_);
    if (type == Type::float32) static_cast<float*>(data)[i] = value;
    if (type == Type::int32) static_cast<int32_t*>(data)[i] = static_cast<int32_t>(value);
    if (type == Type::uint64) static_cast<uint64_t*>(data)[i] = pack_scale(value, 0);
    if (type == Type::float8_e8m0fnu) static_cast<uint8_t*>(data)[i] = static_cast<uint8_t>(127 + std::ilogb(value));
    if (bit_width(type) == 16) static_cast<uint16_t*>(data)[i] = nearest_code(type, value);
  }
}

}  // namespace oea::ascend
