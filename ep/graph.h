// Reads the graphs that ONNX Runtime shows to a provider.
#pragma once

#include "ep/group_builder.h"
#include "ep/ort.h"

namespace oea::ep {

// All unassigned nodes of our domain, valid or not: an error raised here would be lost, and one from read_group is not.
std::vector<std::vector<const OrtNode*>> find_groups(const OrtGraph* graph);

// One of those groups, after ONNX Runtime has made it a graph and put `fused_node` in its place.
BoundGroup read_group(const OrtGraph* graph, const OrtNode* fused_node);

// Such as "DynamicQuantV3 'q', QuantMatmulV5 'm'".
std::string list_nodes(const OrtGraph* graph);

}  // namespace oea::ep
