// Any operator of the domain: made from a node's attributes, and asked for its outputs.
#pragma once

#include <array>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ops/spec/dynamic_quant.h"
#include "ops/spec/layers.h"
#include "ops/spec/quant_matmul.h"

namespace oea {

constexpr const char* kDomain = "ascend.quant";
constexpr int kDomainVersion = 1;
constexpr int kMaxInputs = 80, kMaxOutputs = 3;

using Operator = std::variant<DynamicQuant, QuantMatmul, Elementwise, Normalize, Attention>;
using Attribute = std::variant<int64_t, float, std::string>;
using Attributes = std::map<std::string, Attribute>;

// Refuses an unknown operator, attribute or value.
Operator parse_operator(const std::string& op_type, const Attributes& attributes);

const char* op_type_of(const Operator& op);
std::vector<std::string> attribute_names(const std::string& op_type);
int named_input_count(const Operator& op);
std::string input_name(const Operator& op, int slot);  // "input 3" for a step's operand

// Checks all that the given types and shapes settle. Outputs that the operator does not produce are absent.
std::array<Tensor, kMaxOutputs> infer_outputs(const Operator& op, Inputs inputs);

}  // namespace oea
