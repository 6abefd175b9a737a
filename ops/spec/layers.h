// The operators around the products: Elementwise, Normalize and Attention.
#pragma once

#include <vector>

#include "ops/spec/tensor.h"

namespace oea {

struct Step {
  enum Kind { add, mul, div, relu, gelu, gelu_tanh, silu, swiglu, quantize, dequantize, lookup, mask };
  Kind kind;
  int operand;  // the input slot of its first operand; a zero point follows its scale
};
constexpr int kMaxSteps = 16;  // in one list

const char* name_of(Step::Kind kind);
int operand_count(Step::Kind kind);

struct Elementwise {
  std::vector<Step> steps;
  Type out_type = Type::float32;
};

struct Normalize {
  enum Input { kX, kScale, kBias };

  bool rms = false;
  float epsilon = 1e-5f;
};

struct Attention {
  enum Input { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kCos, kSin, kScales, kZeroPoints, kFirstOperand };
  enum Output { kOut, kPresentKey, kPresentValue };

  int64_t heads = 0, kv_heads = 0;
  float scale = 1;
  bool causal = false;
  Type product_type = Type::float32;  // or bfloat16, to which both products round their operands
  std::vector<Step> score_steps, probability_steps;
};

struct AttentionDescriptor {
  int64_t batch = 0, queries = 0, new_keys = 0, past_keys = 0, head_size = 0;
  Tensor out, present;  // types and shapes only; int8 attention has no present
};

// The first two give the output's type and shape.
Tensor resolve(const Elementwise& op, Inputs inputs);
Tensor resolve(const Normalize& op, Inputs inputs);
AttentionDescriptor resolve(const Attention& op, Inputs inputs);

}  // namespace oea
