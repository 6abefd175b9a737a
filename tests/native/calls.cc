#include "tests/native/calls.h"

#include <climits>
#include <cmath>
#include <cstring>

#include "ops/spec/checks.h"
#include "ops/spec/formats.h"

namespace oea::test {
namespace {

Shape joined(Shape shape, const Shape& rest) {
  for (int64_t dim : rest) shape.push_back(dim);
  return shape;
}

// Draws freely, and leaves it to the resolver to throw out combinations that mean nothing.
class Drawer {
 public:
  Drawer(Choices& choices, bool large) : c_(choices), large_(large) {}

  Chain draw(Subject subject) {
    switch (subject) {
      case Subject::dynamic_quant:
        return {dynamic_quant(rows(float_type()))};
      case Subject::quant_matmul:
        return {quant_matmul()};
      case Subject::elementwise:
        return {elementwise(rows(c_.pick({Type::float32, Type::float32, Type::int8, Type::uint8})))};
      case Subject::normalize:
        return {normalize(rows(Type::float32))};
      case Subject::attention:
        return {attention()};
      case Subject::crowded:
        return {crowded_product()};
      default:
        return c_.one_in(4) ? static_layer() : layer();
    }
  }

 private:
  int64_t size(int64_t most, int64_t most_if_large) {
    if (large_) return c_.one_in(6) ? 1 : c_.between(most_if_large / 2, most_if_large);
    return c_.one_in(40) ? 0 : c_.one_in(3) ? round_up(c_.between(1, most), 8) : c_.between(1, most);
  }
  Type float_type() { return c_.pick({Type::float32, Type::float16, Type::bfloat16}); }

  Operand operand(Type type, const Shape& shape) {
    Operand operand{{type, shape, std::vector<uint8_t>(Tensor{type, shape}.bytes())}, c_.one_in(2)};
    if (c_.one_in(4)) return operand;
    operand.declared = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (c_.one_in(3)) operand.declared[axis] = kUnknown;
    }
    return operand;
  }

  // Any finite codes, now and then only the extremes of an integer.
  Operand codes(Type type, const Shape& shape, Type format = Type::none) {
    Operand result = operand(type, shape);
    const bool wide_floats = bit_width(type) == 8 && !is_integer(format == Type::none ? type : format);
    const bool extremes = !wide_floats && c_.one_in(6);
    for (uint8_t& byte : result.array.bytes) {
      do {
        byte = extremes ? 0x7F + c_.noise() % 2 : c_.noise();
      } while (wide_floats && !(std::fabs(code_values(format == Type::none ? type : format)[byte]) <= 448));
    }
    return result;
  }

  // Values that are multiples of `step`, unless that is 0.
  Operand numbers(Type type, const Shape& shape, float least, float most, float step = 0) {
    Operand result = operand(type, shape);
    const size_t width = bit_width(type) / 8;
    for (size_t offset = 0; offset < result.array.bytes.size(); offset += width) {
      const float drawn = c_.uniform(least, most), value = step > 0 ? std::round(drawn / step) * step : drawn;
      uint64_t bits = 0;
      std::memcpy(&bits, &value, sizeof value);
      if (type == Type::float16 || type == Type::bfloat16) bits = nearest_code(type, value);
      if (is_integer(type) && width < 8) bits = static_cast<int64_t>(value);
      if (width == 8) bits |= (c_.noise() & 0x1FF) << 37;
      std::memcpy(&result.array.bytes[offset], &bits, width);
    }
    return result;
  }

  Operand rows(Type type) {
    Shape shape = c_.one_in(3) ? Shape{c_.between(1, 3)} : Shape{};
    shape = joined(shape, {size(12, 60), c_.one_in(5) ? c_.pick({64, 128, 256}) : size(140, 600)});
    return is_integer(type) ? codes(type, shape) : numbers(type, shape, -4, c_.pick({4, 7}), c_.pick({0.f, 0.25f}));
  }

  static Operand result_of(const Call& call, int output) {
    const std::vector<Tensor> inputs = call.tensors();
    const Tensor result = infer_outputs(call.op(), {inputs.data(), inputs.size()})[output];
    return {{result.type, result.shape}, false, result ? output : -1};
  }

  Call dynamic_quant(Operand x) {
    const Shape shape = x.array.shape;
    const std::string mode = c_.pick({"pertoken", "pertensor", "perchannel", "pergroup", "pergroup"});
    const bool symmetric = !c_.one_in(3);
    Call call{"DynamicQuantV3", {{"quant_mode", mode}, {"is_symmetrical", int64_t{symmetric}}}, {x}};
    call.attributes["dst_type"] =
        c_.pick({"int8", "uint8", "int4", "int32", "float8_e4m3fn", "float8_e5m2", "hifloat8", "float4_e2m1fn"});
    if (mode == "pergroup") call.attributes["group_size"] = c_.pick<int64_t>({32, 32, 8, 5, 128});
    if (mode == "pergroup" && symmetric && c_.one_in(2)) {
      call.attributes["scale_type"] = "float8_e8m0fnu";
      call.attributes["scale_rounding"] = c_.pick({"floor", "ceil", "even"});
    }
    if (shape[-1] % 64 == 0 && c_.one_in(2)) call.attributes["hadamard_size"] = c_.pick<int64_t>({64, 128, 256});
    if (symmetric && c_.one_in(5)) call.attributes["amax_floor"] = 5.f;
    if (c_.one_in(2)) return call;

    const int64_t experts = c_.between(0, 3), tokens = shape.without_last().count();
    const Shape smooth = joined(experts ? Shape{experts} : Shape{}, {shape[mode == "perchannel" ? -2 : -1]});
    call.inputs.push_back(numbers(c_.pick({x.array.type, Type::float32}), smooth, -2, 2));
    if (experts == 0) return call;
    std::vector<int32_t> ends(experts, tokens);
    for (int64_t expert = experts - 2; expert >= 0; --expert) ends[expert] = c_.between(0, ends[expert + 1]);
    call.inputs.push_back(operand(Type::int32, {experts}));
    std::memcpy(call.inputs.back().array.bytes.data(), ends.data(), experts * sizeof(int32_t));
    return call;
  }

  struct Side {
    Type format;
    Shape batch;
    int64_t lines, block;
    bool k_first;
  };

  Operand matrix(const Side& side, int64_t k, bool nz) {
    const int64_t rows = side.k_first ? k : side.lines, columns = side.k_first ? side.lines : k;
    Shape shape = nz ? Shape{ceil_div(columns, 32), ceil_div(rows, 16), 16, 32} : Shape{rows, columns};
    const bool in_int32 = side.format == Type::int4 && columns % 8 == 0 && c_.one_in(2);
    if (in_int32) shape[-1] /= 8;
    const Type type = in_int32 ? Type::int32 : side.format == Type::hifloat8 ? Type::uint8 : side.format;
    return codes(type, joined(side.batch, shape), side.format);
  }

  Shape grid(const Side& side, int64_t groups) {
    const int64_t values = ceil_div(side.lines, side.block);
    if (groups >= 0 && !c_.one_in(4))
      return joined(side.batch, side.k_first ? Shape{groups, values} : Shape{values, groups});
    return {c_.one_in(3) ? 1 : side.lines};
  }

  Operand scale(const Side& side, int64_t groups, bool mx) {
    if (c_.one_in(8)) return {};
    if (!mx) return numbers(c_.pick({float_type(), Type::uint64}), grid(side, groups), 0.002f, 0.02f);
    const int64_t pairs = ceil_div(groups, 2);
    return numbers(Type::uint8, side.k_first ? Shape{pairs, side.lines, 2} : Shape{side.lines, pairs, 2}, 118, 126);
  }

  Operand zero_point(const Side& side, int64_t groups) {
    if (!is_integer(side.format) || !c_.one_in(3)) return {};
    const Type type = c_.pick({side.format, Type::float32, Type::int32});
    const Shape shape = grid(side, groups);
    return type == side.format ? codes(type, shape) : numbers(type, shape, 0, 7, c_.pick({1.f, 0.f}));
  }

  Type format_beside(Type other) {
    if (other == Type::hifloat8) return other;
    if (is_integer(other)) return c_.pick({Type::int8, Type::int8, Type::uint8, Type::int4, Type::uint4});
    return c_.pick({Type::float8_e4m3fn, Type::float8_e5m2, Type::float4_e2m1fn});
  }

  // All of a product but x1 and what describes it.
  Call product_with(const Side& x1, Side x2, int64_t k, int64_t group, bool mx) {
    const int64_t groups = group ? ceil_div(k, group) : -1;
    const bool nz = (x2.format == Type::int8 || x2.format == Type::float4_e2m1fn) && c_.one_in(5);
    Call call{"QuantMatmulV5"};
    call.attributes = {{"transpose_x1", int64_t{x1.k_first}},
                       {"transpose_x2", int64_t{!x2.k_first}},
                       {"group_size", group ? group | x2.block << 16 | x1.block << 32 : 0},
                       {"hifloat8", int64_t{x1.format == Type::hifloat8}},
                       {"x2_format", nz ? "nz" : "nd"},
                       {"n", nz ? x2.lines : 0},
                       {"bias_after_scale", c_.between(0, 1)}};
    call.inputs.resize(QuantMatmul::kInputNames.size());
    call.inputs[QuantMatmul::kX2] = matrix(x2, k, nz);
    call.inputs[QuantMatmul::kX2Scale] = scale(x2, groups, mx);
    call.inputs[QuantMatmul::kX2ZeroPoint] = zero_point(x2, groups);
    if (c_.one_in(2))
      call.inputs[QuantMatmul::kBias] = numbers(c_.pick({float_type(), Type::int32}), {x2.lines}, -99, 99);
    if (c_.one_in(2)) {
      for (Operand& input : call.inputs) input.constant = true;
    }
    return call;
  }

  Call quant_matmul() {
    enum Form { plain, y_offset, x2_offset, y_scale };
    const Form form = c_.one_in(4) ? c_.pick({y_offset, x2_offset, y_scale}) : plain;
    const int64_t k = size(150, 500), group = c_.one_in(2) ? c_.pick<int64_t>({32, 32, 8, 5, 20, 128}) : 0;
    const bool mx = form == plain && group == 32 && c_.one_in(2);
    const auto side = [&](Type format, int64_t lines) {
      const Shape batch = !large_ && c_.one_in(5) ? c_.pick<Shape>({{2}, {1, 2}, {3, 1}}) : Shape{};
      return Side{format, batch, lines, group && !mx && c_.one_in(4) ? c_.pick({3, 128}) : 1, c_.one_in(2)};
    };
    Side x1 = side(format_beside(c_.pick({Type::int8, Type::int8, Type::float8_e5m2, Type::hifloat8})), size(18, 70));
    Side x2 = side(format_beside(x1.format), size(80, 200));
    if (form == y_offset) x1.format = Type::int8, x2.format = Type::int4;
    if (form == x2_offset) x1.format = x2.format = group ? Type::int4 : Type::int8;
    if (form == y_scale) x1.format = Type::float8_e4m3fn, x2.format = Type::float4_e2m1fn;

    Call call = product_with(x1, x2, k, group, mx);
    std::vector<Operand>& in = call.inputs;
    const int64_t groups = group ? ceil_div(k, group) : -1;
    call.attributes["out_type"] = c_.pick({"float32", "float32", "float16", "bfloat16", "int8", "int32"});
    in[QuantMatmul::kX1] = matrix(x1, k, false);
    in[QuantMatmul::kX1Scale] = scale(x1, form == plain ? groups : -1, mx);
    if (form == plain) in[QuantMatmul::kX1Offset] = zero_point(x1, groups);
    if (form != plain) in[QuantMatmul::kX2ZeroPoint] = {};
    if (form == y_offset) in[QuantMatmul::kYOffset] = numbers(Type::float32, {x2.lines}, -9, 9);
    if (form == x2_offset) in[QuantMatmul::kX2Offset] = numbers(Type::float16, grid(x2, groups), -8, 8);
    if (form == x2_offset && !group) call.attributes["out_type"] = "int8";
    if (form == y_scale) {
      in[QuantMatmul::kX1Scale] = in[QuantMatmul::kBias] = {};
      in[QuantMatmul::kX2Scale] = numbers(c_.pick({Type::float16, Type::bfloat16}), grid(x2, groups), 0.1f, 90);
      in[QuantMatmul::kYScale] = numbers(Type::uint64, {1, x2.lines}, 1e-4f, 1e-3f);
    }
    return call;
  }

  // Bytes around a centre, and one in `rarity` anywhere.
  void crowd(Operand& operand, int centre, int spread, int rarity) {
    const int bias = operand.array.type == Type::int8 ? 128 : 0;
    for (uint8_t& byte : operand.array.bytes) {
      const int near = centre + static_cast<int>(c_.uniform(-spread, spread) + c_.uniform(-spread, spread));
      if (c_.noise() % rarity) byte = static_cast<uint8_t>(std::clamp(near, 0, 255) - bias);
    }
  }

  // What Pairing is for.
  Call crowded_product() {
    const int64_t k = c_.between(192, large_ ? 1000 : 420);
    const Side x1{c_.pick({Type::int8, Type::uint8}), {}, c_.between(1, large_ ? 90 : 18), 1, false};
    const Side x2{c_.pick({Type::int8, Type::uint8}), {}, c_.between(128, large_ ? 300 : 150), 1, c_.one_in(2)};
    Call call = product_with(x1, x2, k, 0, false);
    std::vector<Operand>& in = call.inputs;
    call.attributes["out_type"] = c_.pick({"float32", "int32"});
    const int centre = c_.pick({0, 128, 200});
    crowd(in[QuantMatmul::kX1] = matrix(x1, k, false), centre, c_.pick({9, 30}), c_.pick({20, 100, 9999}));
    crowd(in[QuantMatmul::kX1Offset] = codes(x1.format, {}), centre, 0, INT_MAX);
    crowd(in[QuantMatmul::kX2], c_.pick({128, 110}), c_.pick({9, 40}), c_.pick({100, 1000, 99999}));
    in[QuantMatmul::kX2].constant = true;
    return call;
  }

  void add_quantization(Call& call, Type type, const Shape& shape, float scale) {
    call.inputs.push_back(numbers(Type::float32, shape, scale, 2 * scale));
    call.inputs.push_back(codes(type, c_.pick({shape, Shape{}})));
  }

  Call elementwise(Operand x) {
    Shape shape = x.array.shape;
    Call call{"Elementwise", {}, {x}};
    std::string steps, step;
    for (int count = c_.between(0, 4); count > 0; --count) {
      step =
          step == "quantize" && c_.one_in(2)
              ? "lookup"
              : c_.pick({"add", "mul", "div", "relu", "gelu", "gelu_tanh", "silu", "swiglu", "quantize", "dequantize"});
      steps += (steps.empty() ? "" : ",") + step;
      const Type type = c_.pick({Type::int8, Type::uint8});
      if (step == "swiglu") shape[-1] /= 2;
      if (step == "lookup") call.inputs.push_back(numbers(Type::float32, {256}, -9, 9));
      if (step == "add" || step == "mul" || step == "div") {
        const Shape operand = c_.pick<Shape>({{}, {shape[-1]}, shape, {shape[-2], 1}, {2, 1, 1, 1}});
        call.inputs.push_back(numbers(Type::float32, operand, 0.5f, 2));
        shape = *broadcast(shape, operand);
      }
      if (step == "quantize" || step == "dequantize")
        add_quantization(call, type, c_.pick<Shape>({{}, {shape[-1]}}), 0.03f);
      if (step == "quantize" && count == 1) call.attributes["out_type"] = name_of(type);
    }
    call.attributes["steps"] = steps;
    return call;
  }

  Call normalize(Operand x) {
    const Shape row = {x.array.shape[-1]};
    Call call{"Normalize", {{"kind", c_.pick({"layer", "rms"})}, {"epsilon", 0.01f}}, {x}};
    for (int count = c_.between(1, 2); count > 0; --count) call.inputs.push_back(numbers(Type::float32, row, -2, 2));
    return call;
  }

  Call attention() {
    const int64_t batch = c_.between(1, 2), kv_heads = c_.between(1, 2), heads = kv_heads * c_.between(1, 2);
    const int64_t queries = size(20, 70), head = size(40, 64), past = c_.one_in(2) ? size(40, 100) : -1;
    const int64_t new_keys = c_.one_in(2) ? size(70, 100) : queries;
    const bool quantized = past < 0 && c_.one_in(2);
    const auto projection = [&](int64_t tokens, int64_t count) {
      const Shape shape = {batch, tokens, count * head};
      return quantized ? codes(Type::int8, shape) : numbers(Type::float32, shape, -2, 2);
    };
    Call call{"Attention", {{"num_heads", heads}, {"kv_num_heads", kv_heads}, {"scale", 0.2f}}};
    call.attributes["causal"] = c_.between(0, 1);
    std::vector<Operand>& in = call.inputs;
    in.resize(Attention::kFirstOperand);
    const bool packed = new_keys == queries && c_.one_in(2);
    in[Attention::kQuery] = projection(queries, packed ? heads + 2 * kv_heads : heads);
    const bool rotated = !quantized && new_keys == queries && head % 2 == 0 && c_.one_in(2);
    const Shape angles = {c_.pick({batch, int64_t{1}}), queries, head};
    for (int second : {0, 1}) {
      if (!packed) in[Attention::kKey + second] = projection(new_keys, kv_heads);
      if (past >= 0) in[Attention::kPastKey + second] = numbers(Type::float32, {batch, kv_heads, past, head}, -2, 2);
      if (rotated) in[Attention::kCos + second] = numbers(Type::float32, angles, -1, 1);
    }
    if (quantized) {
      in[Attention::kScales] = numbers(Type::float32, {3}, 0.005f, 0.01f);
      in[Attention::kZeroPoints] = codes(Type::int8, {3});
    }
    if (!c_.one_in(3)) {
      Shape shape = {batch, heads, queries, new_keys + std::max<int64_t>(past, 0)};
      for (int axis = 0; axis < 4; ++axis) shape[axis] = c_.one_in(3) ? 1 : shape[axis];
      Operand& mask = in[Attention::kMask] = numbers(c_.pick({Type::float32, Type::uint8}), shape, 0.6f, 1.99f);
      if (mask.array.type == Type::uint8) mask.array.type = Type::boolean;
    }
    if (c_.one_in(3)) {
      call.attributes["score_steps"] = "div,mask,add";
      for (int count = 0; count < 2; ++count) in.push_back(numbers(Type::float32, {}, 1, 2));
    }
    if (c_.one_in(4)) {
      call.attributes["probability_steps"] = "quantize,dequantize";
      add_quantization(call, Type::uint8, {}, 0.004f);
      for (int count = 0; count < 2; ++count) in.push_back(Operand(in.end()[-2]));
    } else if (!quantized && !rotated && c_.one_in(2)) {
      call.attributes["product_type"] = "bfloat16";
    }
    return call;
  }

  Chain layer() {
    Chain chain;
    Operand x = rows(Type::float32);
    const int64_t k = x.array.shape[-1];
    if (c_.one_in(2)) x = result_of(chain.emplace_back(normalize(x)), 0);
    const Call quantize = chain.emplace_back(dynamic_quant(x));
    const DynamicQuant op = std::get<DynamicQuant>(quantize.op());
    const Side x1{op.dst_type == Type::int32 ? Type::int4 : op.dst_type, {}, 0, 1, false};
    const Side x2{format_beside(x1.format), {}, size(80, 200), 1, c_.one_in(2)};
    Call product = product_with(x1, x2, k, op.group_size ? op.group_size : c_.pick({0, 0, 32}), false);
    product.inputs[QuantMatmul::kX1] = result_of(quantize, DynamicQuant::kY);
    product.inputs[QuantMatmul::kX1Scale] = result_of(quantize, DynamicQuant::kScale);
    product.inputs[QuantMatmul::kX1Offset] = result_of(quantize, DynamicQuant::kOffset);
    chain.push_back(product);
    if (!c_.one_in(4)) chain.push_back(elementwise(result_of(product, 0)));
    return chain;
  }

  Chain static_layer() {
    Chain chain;
    Operand x = rows(Type::float32);
    if (c_.one_in(2)) x = result_of(chain.emplace_back(normalize(x)), 0);
    if (c_.one_in(2)) x = result_of(chain.emplace_back(elementwise(x)), 0);
    const Side x1{c_.pick({Type::int8, Type::uint8}), {}, 0, 1, false};
    Call quantize{"Elementwise", {{"steps", "quantize"}, {"out_type", name_of(x1.format)}}, {x}};
    add_quantization(quantize, x1.format, {}, 0.03f);
    chain.push_back(quantize);
    const Side x2{format_beside(x1.format), {}, size(80, 200), 1, c_.one_in(2)};
    Call& product = chain.emplace_back(product_with(x1, x2, x.array.shape[-1], 0, false));
    product.inputs[QuantMatmul::kX1] = result_of(quantize, 0);
    return chain;
  }

  Choices& c_;
  bool large_;
};

}  // namespace

int64_t Choices::between(int64_t least, int64_t most) {
  const uint64_t range = most - least + 1;
  return least + (next_ < end_ && range <= 256 ? *next_++ : random_()) % range;
}

std::vector<Tensor> Call::tensors() const {
  std::vector<Tensor> tensors;
  for (const Operand& input : inputs) tensors.push_back(input.array.tensor());
  return tensors;
}

std::string Call::text() const {
  const Operator parsed = op();
  std::string text = op_type;
  for (const auto& [name, value] : attributes) {
    text += " " + name + "=" + std::visit([](const auto& held) { return message_part(held); }, value);
  }
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const Operand& input = inputs[slot];
    if (input.array.type == Type::none) continue;
    text += "\n  " + input_name(parsed, slot) + ": " + name_of(input.array.type) + input.array.shape.text() +
            (input.constant ? " constant" : " declared " + input.declared.text());
  }
  return text + "\n";
}

Chain draw_chain(Choices& choices, Subject subject, bool large) {
  for (;;) {
    try {
      const Chain chain = Drawer(choices, large).draw(subject);
      const std::vector<Tensor> inputs = chain.back().tensors();
      infer_outputs(chain.back().op(), {inputs.data(), inputs.size()});
      return chain;
    } catch (const Refusal&) {
      // Draw again.
    }
  }
}

}  // namespace oea::test
