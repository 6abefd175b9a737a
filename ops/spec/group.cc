#include "ops/spec/group.h"

#include "ops/spec/checks.h"

namespace oea {

std::vector<Tensor> known_inputs(const Node& node, const std::vector<Value>& values) {
  std::vector<Tensor> inputs;
  for (const int value : node.inputs) inputs.push_back(value == kAbsent ? Tensor{} : values[value].tensor);
  return inputs;
}

void infer_values(const std::vector<Node>& nodes, std::vector<Value>& values) {
  for (Value& value : values) {
    if (!value.constant) value.tensor.data = nullptr;
  }
  for (const Node& node : nodes) {
    for_node(node, [&] {
      const std::vector<Tensor> inputs = known_inputs(node, values);
      const auto outputs = infer_outputs(node.op, {inputs.data(), inputs.size()});
      for (size_t slot = 0; slot < node.outputs.size(); ++slot) {
        if (node.outputs[slot] == kAbsent) continue;
        if (slot >= outputs.size() || !outputs[slot]) refuse("output ", slot, " is not produced with these attributes");
        values[node.outputs[slot]].tensor = outputs[slot];
      }
    });
  }
}

}  // namespace oea
