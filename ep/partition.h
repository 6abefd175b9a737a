// Decides which neighbouring nodes run as one group.
#pragma once

#include <vector>

namespace oea::ep {

struct Vertex {
  enum Role { foreign, normalize, quantize, product, elementwise, attention };
  static constexpr int kNone = -1;

  Role role = foreign;
  std::vector<int> producers;  // of all its inputs
  int source = kNone;          // the vertex whose first output is its first input
  bool sole_reader = false;    // nothing else reads that output
};

// Groups every vertex that is not foreign, along chains of Normalize, DynamicQuantV3, QuantMatmulV5 and Elementwise.
// The graph stays free of cycles when each group becomes one node. Takes time linear in vertices and edges.
std::vector<std::vector<int>> partition(const std::vector<Vertex>& graph);

}  // namespace oea::ep
