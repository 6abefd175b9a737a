#include "ep/group_builder.h"

namespace oea::ep {
namespace {

void check_output(const NamedValue& declared, const Tensor& produced) {
  if (!produced) throw Refusal("output " + declared.name + " is not produced with these attributes");
  // ONNX Runtime allocates by the declared type, and cannot check it when a rank is unknown.
  if (declared.tensor.type != produced.type) {
    throw TypeRefusal("output " + declared.name + " is declared " + name_of(declared.tensor.type) + " but is " +
                      name_of(produced.type));
  }
}

}  // namespace

void GroupBuilder::add(const std::string& name, const std::string& op_type, const std::function<NodeContents()>& read) {
  const std::string label = name.empty() ? op_type : name;
  try {
    const NodeContents contents = read();
    add_checked({label, parse_operator(op_type, contents.attributes), {}, {}}, contents);
  } catch (const TypeRefusal& refusal) {
    throw TypeRefusal(label + ": " + refusal.what());
  } catch (const Refusal& refusal) {
    throw Refusal(label + ": " + refusal.what());
  }
}

void GroupBuilder::add_checked(Node node, const NodeContents& contents) {
  std::vector<Tensor> operands;
  for (const NamedValue& input : contents.inputs) {
    int index = kAbsent;
    if (!input.name.empty()) {
      const auto known = indices_.find(input.name);
      index = known != indices_.end() ? known->second : add_value(input.name, {input.tensor, input.constant});
    }
    node.inputs.push_back(index);
    operands.push_back(index == kAbsent ? Tensor{} : group_.values[index].tensor);
  }

  const auto produced = infer_outputs(node.op, {operands.data(), operands.size()});
  for (size_t slot = 0; slot < contents.outputs.size(); ++slot) {
    const NamedValue& output = contents.outputs[slot];
    const Tensor tensor = slot < produced.size() ? produced[slot] : Tensor{};
    if (!output.name.empty()) check_output(output, tensor);
    if (slot < produced.size())
      node.outputs.push_back(output.name.empty() ? kAbsent : add_value(output.name, {tensor}));
  }
  group_.nodes.push_back(std::move(node));
}

int GroupBuilder::add_value(const std::string& name, const Value& value) {
  group_.values.push_back(value);
  return indices_[name] = static_cast<int>(group_.values.size()) - 1;
}

BoundGroup GroupBuilder::bind(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) && {
  std::vector<int> positions(group_.values.size(), kAbsent);
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (!inputs[position].empty()) positions[indices_.at(inputs[position])] = static_cast<int>(position);
  }
  for (size_t position = 0; position < outputs.size(); ++position) {
    if (outputs[position].empty()) continue;
    const int index = indices_.at(outputs[position]);
    positions[index] = static_cast<int>(position);
    group_.values[index].exported = true;
  }
  return {std::move(group_), std::move(positions)};
}

}  // namespace oea::ep
