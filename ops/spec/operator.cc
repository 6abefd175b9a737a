#include "ops/spec/operator.h"

#include <cmath>
#include <iterator>

#include "ops/spec/checks.h"

namespace oea {
namespace {

// Hands out a node's attributes by name, and afterwards refuses those that nobody asked for.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& attributes) : attributes_(attributes) {}

  bool has(const char* name) const { return attributes_.count(name) > 0; }

  int64_t integer(const char* name, int64_t fallback, int64_t least, int64_t most) {
    const int64_t value = get<int64_t>(name, fallback, "an integer");
    if (value < least || value > most) refuse("attribute ", name, " is ", value, "; expected ", least, " to ", most);
    return value;
  }

  bool flag(const char* name, bool fallback = false) { return integer(name, fallback, 0, 1); }

  float number(const char* name, float fallback) {
    const Attribute* given = find(name);
    const int64_t* whole = std::get_if<int64_t>(given);
    const float value = whole ? static_cast<float>(*whole) : value_of<float>(name, given, fallback, "a float");
    if (!std::isfinite(value)) refuse("attribute ", name, " is ", value, "; expected a finite number");
    return value;
  }

  float magnitude(const char* name, float fallback) {
    const float value = number(name, fallback);
    if (value < 0) refuse("attribute ", name, " is ", value, "; expected 0 or more");
    return value;
  }

  std::string text(const char* name, const char* fallback) { return get<std::string>(name, fallback, "a string"); }

  // The index of the value among `choices`, whose first is the default.
  int choice(const char* name, std::initializer_list<const char*> choices) {
    const std::string value = text(name, *choices.begin());
    const auto found = std::find(choices.begin(), choices.end(), value);
    if (found == choices.end()) refuse("attribute ", name, " is ", Quoted{value}, "; expected one of ", list(choices));
    return static_cast<int>(found - choices.begin());
  }

  Type type(const char* name, Type fallback, TypeSet types) {
    const std::string value = text(name, name_of(fallback));
    const Type type = type_named(value);
    if (!types.has(type)) refuse("attribute ", name, " is ", Quoted{value}, "; expected ", types);
    return type;
  }

  // Gives each step the input slots of its operands, counting on from `slot`.
  std::vector<Step> steps(const char* name, const char* fallback, std::initializer_list<Step::Kind> kinds, int& slot) {
    const std::string value = text(name, fallback);
    std::vector<Step> steps;
    for (size_t start = 0, end = 0; end < value.size(); start = end + 1) {
      end = std::min(value.find(',', start), value.size());
      const std::string_view word = std::string_view(value).substr(start, end - start);
      const auto kind =
          std::find_if(kinds.begin(), kinds.end(), [&](Step::Kind kind) { return word == name_of(kind); });
      if (kind == kinds.end()) {
        std::vector<const char*> names;
        for (Step::Kind allowed : kinds) names.push_back(name_of(allowed));
        refuse("attribute ", name, " has the step ", Quoted{word}, "; expected one of ", list(names));
      }
      if (steps.size() == kMaxSteps) refuse("attribute ", name, " has too many steps; expected at most ", kMaxSteps);
      steps.push_back({*kind, slot});
      slot += operand_count(*kind);
    }
    return steps;
  }

  std::vector<const char*> asked() const { return {asked_, asked_ + asked_count_}; }

  void refuse_the_rest(const std::string& op_type) const {
    for (const auto& [name, value] : attributes_) {
      if (std::count(asked_, asked_ + asked_count_, name) > 0) continue;
      refuse(op_type, " has no attribute ", Quoted{name}, "; expected one of ", list(asked()));
    }
  }

 private:
  template <class Names>
  static std::string list(const Names& names) {
    std::string text;
    for (const char* name : names) text += (text.empty() ? "" : ", ") + std::string(name);
    return text;
  }

  const Attribute* find(const char* name) {
    asked_[asked_count_++] = name;
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }

  template <class Value>
  static Value value_of(const char* name, const Attribute* given, Value fallback, const char* expected) {
    constexpr const char* kKinds[] = {"an integer", "a float", "a string"};
    if (!given) return fallback;
    if (const Value* value = std::get_if<Value>(given)) return *value;
    refuse<TypeRefusal>("attribute ", name, " is ", kKinds[given->index()], "; expected ", expected);
  }

  template <class Value>
  Value get(const char* name, Value fallback, const char* expected) {
    return value_of<Value>(name, find(name), fallback, expected);
  }

  const Attributes& attributes_;
  const char* asked_[12] = {};  // more than any operator has
  int asked_count_ = 0;
};

void check_combination(const DynamicQuant& op) {
  const bool pergroup = op.mode == QuantMode::pergroup, e8m0 = op.scale_type == Type::float8_e8m0fnu;
  constexpr TypeSet kFixedMantissa = {Type::float8_e4m3fn, Type::float8_e5m2, Type::float4_e2m1fn};
  if (op.dst_type == Type::uint8 && op.symmetric) refuse("dst_type is uint8, which needs is_symmetrical=0");
  if (pergroup && op.group_size == 0) refuse("quant_mode is pergroup, which needs a positive group_size");
  if (!pergroup && op.group_size != 0) refuse("group_size is ", op.group_size, ", which needs quant_mode pergroup");
  if (e8m0 && !(pergroup && op.symmetric)) {
    refuse("scale_type is float8_e8m0fnu, which needs quant_mode pergroup and is_symmetrical=1");
  }
  if (!e8m0 && op.scale_rounding != ScaleRounding::floor) refuse("scale_rounding needs scale_type float8_e8m0fnu");
  if (op.scale_rounding == ScaleRounding::even && !kFixedMantissa.has(op.dst_type)) {
    refuse("dst_type is ", op.dst_type, "; with scale_rounding even expected ", kFixedMantissa);
  }
  if (op.amax_floor > 0 && !op.symmetric) refuse("amax_floor is ", op.amax_floor, ", which needs is_symmetrical=1");
  if (const int64_t size = op.hadamard_size) {
    if (size < 64 || size & (size - 1)) refuse("hadamard_size is ", size, "; expected 0, or a power of two from 64 on");
    if (op.mode == QuantMode::perchannel)
      refuse("hadamard_size is ", size, ", which quant_mode perchannel does not take");
  }
}

Operator parse_dynamic_quant(AttributeReader& read) {
  DynamicQuant op;
  op.dst_type = read.type("dst_type", Type::int8,
                          {Type::int8, Type::uint8, Type::int4, Type::int32, Type::float8_e4m3fn, Type::float8_e5m2,
                           Type::hifloat8, Type::float4_e2m1fn});
  op.symmetric = read.flag("is_symmetrical", true);
  op.mode = static_cast<QuantMode>(read.choice("quant_mode", {"pertoken", "pertensor", "perchannel", "pergroup"}));
  op.group_size = read.integer("group_size", 0, 0, kMaxDim);
  op.scale_type = read.type("scale_type", Type::float32, {Type::float32, Type::float8_e8m0fnu});
  op.scale_rounding = static_cast<ScaleRounding>(read.choice("scale_rounding", {"floor", "ceil", "even"}));
  op.amax_floor = read.magnitude("amax_floor", 0);
  op.hadamard_size = read.integer("hadamard_size", 0, 0, 4096);
  check_combination(op);
  return op;
}

Operator parse_quant_matmul(AttributeReader& read) {
  QuantMatmul op;
  op.transpose_x1 = read.flag("transpose_x1");
  op.transpose_x2 = read.flag("transpose_x2");
  op.group_size = read.integer("group_size", 0, 0, (int64_t{1} << 48) - 1);
  op.out_type = read.type("out_type", Type::float32, kFloatTypes | TypeSet{Type::int8, Type::int32});
  op.hifloat8 = read.flag("hifloat8");
  op.x2_nz = read.choice("x2_format", {"nd", "nz"});
  op.n = read.integer("n", 0, 0, kMaxDim);
  op.bias_after_scale = read.flag("bias_after_scale");
  return op;
}

Operator parse_elementwise(AttributeReader& read) {
  Elementwise op;
  int slot = 1;
  op.steps = read.steps("steps", "",
                        {Step::add, Step::mul, Step::div, Step::relu, Step::gelu, Step::gelu_tanh, Step::silu,
                         Step::swiglu, Step::quantize, Step::dequantize, Step::lookup},
                        slot);
  op.out_type = read.type("out_type", Type::float32, {Type::float32, Type::int8, Type::uint8});
  return op;
}

Operator parse_normalize(AttributeReader& read) {
  Normalize op;
  op.rms = read.choice("kind", {"layer", "rms"});
  op.epsilon = read.magnitude("epsilon", op.epsilon);
  return op;
}

Operator parse_attention(AttributeReader& read) {
  constexpr int64_t kMaxHeads = 1 << 16;
  Attention op;
  if (!read.has("num_heads")) refuse("attribute num_heads is missing");
  op.heads = read.integer("num_heads", 0, 1, kMaxHeads);
  op.kv_heads = read.integer("kv_num_heads", op.heads, 1, kMaxHeads);
  if (op.heads % op.kv_heads != 0) {
    refuse("attribute kv_num_heads is ", op.kv_heads, "; expected a divisor of num_heads = ", op.heads);
  }
  op.scale = read.number("scale", 1);
  op.causal = read.flag("causal");
  int slot = Attention::kFirstOperand;
  op.score_steps = read.steps("score_steps", "mask",
                              {Step::add, Step::mul, Step::div, Step::quantize, Step::dequantize, Step::mask}, slot);
  op.probability_steps =
      read.steps("probability_steps", "", {Step::add, Step::mul, Step::div, Step::quantize, Step::dequantize}, slot);
  op.product_type = read.type("product_type", Type::float32, {Type::float32, Type::bfloat16});
  if (op.product_type != Type::float32 && !op.probability_steps.empty())
    refuse("product_type is ", op.product_type, ", which takes no probability_steps");
  return op;
}

struct OperatorRow {
  const char* op_type;
  Operator (*parse)(AttributeReader&);
  std::array<const char*, 10> inputs;
};

// In the order of Operator.
constexpr OperatorRow kOperators[] = {
    {"DynamicQuantV3", parse_dynamic_quant, {"x", "smooth_scales", "group_index"}},
    {"QuantMatmulV5", parse_quant_matmul, QuantMatmul::kInputNames},
    {"Elementwise", parse_elementwise, {"x"}},
    {"Normalize", parse_normalize, {"x", "scale", "bias"}},
    {"Attention",
     parse_attention,
     {"query", "key", "value", "mask", "past_key", "past_value", "cos", "sin", "scales", "zero_points"}},
};

const OperatorRow& row_of(const std::string& op_type) {
  for (const OperatorRow& row : kOperators) {
    if (op_type == row.op_type) return row;
  }
  refuse(kDomain, " version ", kDomainVersion, " has no operator ", Quoted{op_type},
         "; expected DynamicQuantV3, QuantMatmulV5, Elementwise, Normalize or Attention");
}

using Outputs = std::array<Tensor, kMaxOutputs>;
Outputs outputs_of(const QuantDescriptor& quant) { return {quant.y, quant.scale, quant.offset}; }
Outputs outputs_of(const MatmulDescriptor& product) { return {product.out}; }
Outputs outputs_of(const AttentionDescriptor& layer) { return {layer.out, layer.present, layer.present}; }
Outputs outputs_of(const Tensor& y) { return {y}; }

}  // namespace

Operator parse_operator(const std::string& op_type, const Attributes& attributes) {
  AttributeReader reader(attributes);
  Operator op = row_of(op_type).parse(reader);
  reader.refuse_the_rest(op_type);
  return op;
}

std::vector<std::string> attribute_names(const std::string& op_type) {
  const Attributes required = {{"num_heads", int64_t{1}}};
  AttributeReader reader(required);
  row_of(op_type).parse(reader);
  const std::vector<const char*> names = reader.asked();
  return {names.begin(), names.end()};
}

int named_input_count(const Operator& op) {
  const auto& names = kOperators[op.index()].inputs;
  return static_cast<int>(std::find(names.begin(), names.end(), nullptr) - names.begin());
}

std::string input_name(const Operator& op, int slot) {
  return slot < named_input_count(op) ? kOperators[op.index()].inputs[slot] : "input " + std::to_string(slot);
}

const char* op_type_of(const Operator& op) { return kOperators[op.index()].op_type; }

Outputs infer_outputs(const Operator& op, Inputs inputs) {
  return std::visit([&](const auto& typed) { return outputs_of(resolve(typed, inputs)); }, op);
}

}  // namespace oea
