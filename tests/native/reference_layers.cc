#include <cmath>

#include "ops/spec/checks.h"
#include "ops/spec/formats.h"
#include "tests/native/reference.h"

namespace oea::test {
namespace {

double silu(double v) { return v / (1 + std::exp(-v)); }

Bounded activation(double result, Bounded of) { return {result, 1.2 * of.error + 1e-6 + 2e-6 * std::fabs(result)}; }

// A float32 operation: exact for an exact input, as IEEE 754 settles its result.
Bounded rounded(float result, double error) { return {result, error > 0 ? error + 0x1p-22 * std::fabs(result) : 0}; }

// `operand(0)` and `operand(1)` are the step's operands at this element.
template <class Operand>
Bounded apply(const Step& step, Inputs inputs, Bounded v, Operand operand) {
  const float x = v.value;
  switch (step.kind) {
    case Step::add:
      return rounded(x + operand(0), v.error);
    case Step::mul:
      return rounded(x * operand(0), v.error * std::fabs(operand(0)));
    case Step::div:
      return rounded(x / operand(0), v.error / std::fabs(operand(0)));
    case Step::relu:
      return {std::max(x, 0.f), v.error};
    case Step::gelu:
      return activation(x * std::erfc(-x / std::sqrt(2.)) / 2, v);
    case Step::gelu_tanh:
      return activation(x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2, v);
    case Step::silu:
      return activation(silu(x), v);
    case Step::quantize: {
      const float least = inputs[step.operand + 1].type == Type::int8 ? -128 : 0;
      const auto code = [&](float at) {
        return std::clamp(std::nearbyint(at / operand(0)) + operand(1), least, least + 255);
      };
      return {code(x), code(x + 2 * v.error) - code(x - 2 * v.error)};
    }
    case Step::dequantize:
      return rounded((x - operand(1)) * operand(0), v.error * operand(0));
    default:
      return {value_at(inputs[step.operand], static_cast<int>(x) & 255), v.error > 0 ? INFINITY : 0};
  }
}

class Heads {
 public:
  Heads(const Attention& op, Inputs inputs) : op_(op), in_(inputs), d_(resolve(op, inputs)) {}

  Expected compute() const {
    Expected expected(d_.present ? 3 : 1);
    const int64_t size = d_.head_size;
    expected[Attention::kOut].resize(d_.out.shape.count());
    for (int64_t batch = 0; batch < d_.batch; ++batch) {
      for (int64_t kv_head = 0; kv_head < op_.kv_heads; ++kv_head) {
        const std::vector<double> keys = cached(Attention::kKey, batch, kv_head);
        const std::vector<double> values = cached(Attention::kValue, batch, kv_head);
        for (size_t index = 0; d_.present && index < keys.size(); ++index) {
          expected[Attention::kPresentKey].push_back({keys[index], in_[Attention::kCos] ? 1e-6 : 0});
          expected[Attention::kPresentValue].push_back({values[index]});
        }
        const int64_t shared = op_.heads / op_.kv_heads;
        for (int64_t head = kv_head * shared; head < (kv_head + 1) * shared; ++head) {
          for (int64_t token = 0; token < d_.queries; ++token) {
            Bounded* out = &expected[Attention::kOut][((batch * d_.queries + token) * op_.heads + head) * size];
            attend(probabilities(keys, batch, head, token), values, out);
          }
        }
      }
    }
    return expected;
  }

 private:
  // `part` is kQuery, kKey or kValue.
  std::vector<double> projected(int part, int64_t batch, int64_t head, int64_t token) const {
    const bool packed = !in_[Attention::kKey];
    const Tensor& tensor = in_[packed ? Attention::kQuery : part];
    const int64_t size = d_.head_size, first_head = packed && part > 0 ? op_.heads + (part - 1) * op_.kv_heads : 0;
    const int64_t start = (batch * tensor.shape[1] + token) * tensor.shape[2] + (first_head + head) * size;
    const Tensor &cos = in_[Attention::kCos], &sin = in_[Attention::kSin];
    std::vector<double> row;
    for (int64_t index = 0; index < size; ++index) {
      double value = value_at(tensor, start + index);
      if (tensor.type == Type::int8) {
        value = (value - value_at(in_[Attention::kZeroPoints], part)) * value_at(in_[Attention::kScales], part);
      }
      if (cos && part != Attention::kValue) {
        const int64_t angle = (batch % cos.shape[0] * d_.queries + token) * size + index;
        const double partner = value_at(tensor, start + (index + size / 2) % size) * (index < size / 2 ? -1 : 1);
        value = value * value_at(cos, angle) + partner * value_at(sin, angle);
      }
      row.push_back(value);
    }
    return row;
  }

  std::vector<double> cached(int part, int64_t batch, int64_t head) const {
    const Tensor& past = in_[part == Attention::kKey ? Attention::kPastKey : Attention::kPastValue];
    const int64_t count = d_.past_keys * d_.head_size;
    std::vector<double> rows;
    for (int64_t index = 0; index < count; ++index) {
      rows.push_back(value_at(past, (batch * op_.kv_heads + head) * count + index));
    }
    for (int64_t token = 0; token < d_.new_keys; ++token) {
      for (double value : projected(part, batch, head, token)) rows.push_back(value);
    }
    return rows;
  }

  bool rounded() const { return op_.product_type == Type::bfloat16; }
  double as_operand(double value) const {
    const uint16_t code = nearest_code(Type::bfloat16, value);
    return rounded() ? element_value(Type::bfloat16, &code, 0) : value;
  }

  Bounded after(const std::vector<Step>& steps, Bounded v, double mask) const {
    for (const Step& step : steps) {
      const auto operand = [&](int index) -> float { return value_at(in_[step.operand + index], 0); };
      v = step.kind == Step::mask ? Bounded{v.value + mask, v.error} : apply(step, in_, v, operand);
    }
    return v;
  }

  std::vector<Bounded> probabilities(const std::vector<double>& keys, int64_t batch, int64_t head,
                                     int64_t token) const {
    const int64_t count = d_.past_keys + d_.new_keys;
    const Tensor& mask = in_[Attention::kMask];
    const std::vector<double> query = projected(Attention::kQuery, batch, head, token);
    std::vector<Bounded> weights;
    double total = 0;
    for (int64_t key = 0; key < count; ++key) {
      double score = 0;
      for (int64_t index = 0; index < d_.head_size; ++index)
        score += as_operand(query[index]) * as_operand(keys[key * d_.head_size + index]);
      const int64_t position = ((batch * op_.heads + head) * d_.queries + token) * count + key;
      double added =
          mask ? value_at(mask, broadcast_index({d_.batch, op_.heads, d_.queries, count}, position, mask.shape)) : 0;
      if (mask.type == Type::boolean) added = std::log(added);
      const bool hidden = op_.causal && key > count - d_.queries + token;
      weights.push_back({hidden ? 0 : std::exp(after(op_.score_steps, {score * op_.scale}, added).value)});
      total += weights.back().value;
    }
    for (Bounded& weight : weights) {
      const double probability = total > 0 ? weight.value / total : 0;
      weight = after(op_.probability_steps, {probability, (rounded() ? 0x1p-8 + 2e-5 : 2e-5) * probability}, 0);
    }
    return weights;
  }

  void attend(const std::vector<Bounded>& weights, const std::vector<double>& values, Bounded* out) const {
    for (size_t index = 0; index < values.size(); ++index) {
      const Bounded& weight = weights[index / d_.head_size];
      out[index % d_.head_size].value += weight.value * as_operand(values[index]);
      out[index % d_.head_size].error +=
          weight.error * std::fabs(as_operand(values[index])) + 4e-6 * std::fabs(weight.value);
    }
  }

  const Attention& op_;
  Inputs in_;
  AttentionDescriptor d_;
};

}  // namespace

double value_at(const Tensor& tensor, int64_t index) {
  if (tensor.type == Type::int32) return tensor.as<int32_t>()[index];
  return element_value(tensor.type, tensor.data, index);
}

int64_t broadcast_index(const Shape& shape, int64_t index, const Shape& operand) {
  int64_t found = 0, stride = 1;
  for (int axis = -1; axis >= -std::min(operand.rank(), shape.rank()); --axis) {
    found += index % shape[axis] % operand[axis] * stride;
    index /= shape[axis];
    stride *= operand[axis];
  }
  return found;
}

Expected reference(const Elementwise& op, Inputs inputs) {
  Shape shape = inputs[0].shape;
  std::vector<Bounded> v;
  for (int64_t index = 0; index < shape.count(); ++index) v.push_back({value_at(inputs[0], index)});
  for (const Step& step : op.steps) {
    const Shape before = shape;
    if (step.kind <= Step::div) shape = *broadcast(shape, inputs[step.operand].shape);
    if (step.kind == Step::swiglu) shape[-1] /= 2;
    std::vector<Bounded> next;
    for (int64_t index = 0; index < shape.count(); ++index) {
      const auto operand = [&](int offset) -> float {
        const Tensor& tensor = inputs[step.operand + offset];
        return value_at(tensor, broadcast_index(shape, index, tensor.shape));
      };
      if (step.kind != Step::swiglu) {
        next.push_back(apply(step, inputs, v[broadcast_index(shape, index, before)], operand));
        continue;
      }
      const Bounded gate = activation(silu(v[2 * index].value), v[2 * index]), up = v[2 * index + 1];
      next.push_back(rounded(gate.value * up.value,
                             gate.error * (std::fabs(up.value) + up.error) + std::fabs(gate.value) * up.error));
    }
    v = std::move(next);
  }
  return {v};
}

Expected reference(const Normalize& op, Inputs inputs) {
  const Tensor &x = inputs[Normalize::kX], &bias = inputs[Normalize::kBias];
  const int64_t width = x.shape[-1];
  std::vector<Bounded> y;
  for (int64_t start = 0; start < x.shape.count(); start += width) {
    double mean = 0, variance = 0;
    for (int64_t index = 0; index < width && !op.rms; ++index) mean += value_at(x, start + index) / width;
    for (int64_t index = 0; index < width; ++index) variance += std::pow(value_at(x, start + index) - mean, 2) / width;
    for (int64_t index = 0; index < width; ++index) {
      const double factor = value_at(inputs[Normalize::kScale], index) / std::sqrt(variance + op.epsilon);
      const double value = (value_at(x, start + index) - mean) * factor + (bias ? value_at(bias, index) : 0);
      y.push_back({value, 4e-6 * (1 + std::fabs(value) + std::fabs(factor))});
    }
  }
  return {y};
}

Expected reference(const Attention& op, Inputs inputs) { return Heads(op, inputs).compute(); }

}  // namespace oea::test
