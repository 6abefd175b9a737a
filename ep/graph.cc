#include "ep/graph.h"

#include <string_view>

#include "ep/attributes.h"
#include "ep/partition.h"
#include "ep/tensors.h"

namespace oea::ep {
namespace {

using Values = std::vector<const OrtValueInfo*>;  // an absent one is null

std::vector<const OrtNode*> nodes_of(const OrtGraph* graph) {
  return get_list<const OrtNode*>(api().Graph_GetNumNodes, api().Graph_GetNodes, graph);
}

Values inputs_of(const OrtNode* node) {
  return get_list<const OrtValueInfo*>(api().Node_GetNumInputs, api().Node_GetInputs, node);
}

Values outputs_of(const OrtNode* node) {
  return get_list<const OrtValueInfo*>(api().Node_GetNumOutputs, api().Node_GetOutputs, node);
}

// With those that the bodies of an If, Loop or Scan take from outside.
Values all_inputs_of(const OrtNode* node) {
  Values inputs = inputs_of(node);
  const auto implicit =
      get_list<const OrtValueInfo*>(api().Node_GetNumImplicitInputs, api().Node_GetImplicitInputs, node);
  inputs.insert(inputs.end(), implicit.begin(), implicit.end());
  return inputs;
}

const char* value_name(const OrtValueInfo* value) {
  return value ? get<const char*>(api().GetValueInfoName, value) : "";
}

const char* node_name(const OrtNode* node) { return get<const char*>(api().Node_GetName, node); }
const char* op_type(const OrtNode* node) { return get<const char*>(api().Node_GetOperatorType, node); }

Vertex::Role role_of(const OrtNode* node) {
  const char* provider = get<const char*>(api().Node_GetEpName, node);
  const std::string_view domain = get<const char*>(api().Node_GetDomain, node), type = op_type(node);
  if (domain != kDomain || (provider && *provider)) return Vertex::foreign;
  if (type == "Normalize") return Vertex::normalize;
  if (type == "DynamicQuantV3") return Vertex::quantize;
  if (type == "QuantMatmulV5") return Vertex::product;
  if (type == "Elementwise") return Vertex::elementwise;
  return type == "Attention" ? Vertex::attention : Vertex::foreign;
}

std::vector<Vertex> vertices_of(const OrtGraph* graph, const std::vector<const OrtNode*>& nodes) {
  struct Edge {
    int producer = Vertex::kNone;
    bool first_output = false;
    int readers = 0;
  };
  std::unordered_map<std::string_view, Edge> edges;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const auto* input : all_inputs_of(nodes[index])) ++edges[value_name(input)].readers;
    const Values outputs = outputs_of(nodes[index]);
    for (const auto* output : outputs) {
      if (!*value_name(output)) continue;
      Edge& edge = edges[value_name(output)];
      edge.producer = static_cast<int>(index);
      edge.first_output = output == outputs.front();
    }
  }
  for (const auto* output : get_list<const OrtValueInfo*>(api().Graph_GetNumOutputs, api().Graph_GetOutputs, graph)) {
    ++edges[value_name(output)].readers;
  }

  std::vector<Vertex> vertices;
  for (const OrtNode* node : nodes) {
    Vertex& vertex = vertices.emplace_back();
    vertex.role = role_of(node);
    const Values inputs = all_inputs_of(node);
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const Edge& edge = edges[value_name(inputs[slot])];
      if (edge.producer != Vertex::kNone) vertex.producers.push_back(edge.producer);
      if (slot == 0 && edge.first_output) {
        vertex.source = edge.producer;
        vertex.sole_reader = edge.readers == 1;
      }
    }
  }
  return vertices;
}

void check_domain_version(const OrtGraph* graph) {
  constexpr int64_t kFilledInVersion = 1000;  // what ONNX Runtime puts for a model that does not import the domain
  const auto count = get<size_t>(api().Graph_GetNumOperatorSets, graph);
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  check(api().Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
  for (size_t index = 0; index < count; ++index) {
    if (std::string_view(domains[index]) == kDomain && versions[index] > kDomainVersion &&
        versions[index] != kFilledInVersion) {
      throw Refusal("the model needs version " + std::to_string(versions[index]) + " of " + kDomain +
                    " and this library has version " + std::to_string(kDomainVersion) +
                    ": upgrade onnxruntime-ep-ascend");
    }
  }
}

std::vector<NamedValue> read_values(const Values& values) {
  std::vector<NamedValue> named;
  for (const OrtValueInfo* value : values) {
    NamedValue& read = named.emplace_back();
    read.name = value_name(value);
    if (read.name.empty()) continue;
    read.constant = get<bool>(api().ValueInfo_IsConstantInitializer, value);
    read.tensor = read.constant ? tensor_of(get<const OrtValue*>(api().ValueInfo_GetInitializerValue, value))
                                : tensor_of(get<const OrtTypeInfo*>(api().GetValueInfoTypeInfo, value));
  }
  return named;
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const OrtValueInfo* value : values) names.emplace_back(value_name(value));
  return names;
}

}  // namespace

std::vector<std::vector<const OrtNode*>> find_groups(const OrtGraph* graph) {
  const auto nodes = nodes_of(graph);
  std::vector<std::vector<const OrtNode*>> groups;
  for (const auto& members : partition(vertices_of(graph, nodes))) {
    auto& group = groups.emplace_back();
    for (int member : members) group.push_back(nodes[member]);
  }
  return groups;
}

BoundGroup read_group(const OrtGraph* graph, const OrtNode* fused_node) {
  check_domain_version(graph);
  GroupBuilder builder;
  for (const OrtNode* node : nodes_of(graph)) {
    builder.add(node_name(node), op_type(node), [&] {
      return NodeContents{attributes_of(node), read_values(inputs_of(node)), read_values(outputs_of(node))};
    });
  }
  // The fused node's inputs have lost duplicates, absent operands and constants, so only names relate the two.
  return std::move(builder).bind(names_of(inputs_of(fused_node)), names_of(outputs_of(fused_node)));
}

std::string list_nodes(const OrtGraph* graph) {
  std::string list;
  for (const OrtNode* node : nodes_of(graph)) {
    list += std::string(list.empty() ? "" : ", ") + op_type(node) + " '" + node_name(node) + "'";
  }
  return list;
}

}  // namespace oea::ep
