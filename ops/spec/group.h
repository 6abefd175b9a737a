// What every back end does with a group.
#pragma once

#include "ops/spec/program.h"

namespace oea {

// Calls `action`, and starts any Refusal with the node's name.
template <class Action>
auto for_node(const Node& node, const Action& action) {
  if (node.name.empty()) return action();
  try {
    return action();
  } catch (const TypeRefusal& refusal) {
    throw TypeRefusal(node.name + ": " + refusal.what());
  } catch (const Refusal& refusal) {
    throw Refusal(node.name + ": " + refusal.what());
  }
}

// A node's inputs by slot, as far as they are known before a run.
std::vector<Tensor> known_inputs(const Node& node, const std::vector<Value>& values);

// Checks each node with what is known, and gives its outputs their types and shapes. Only constants keep their data.
void infer_values(const std::vector<Node>& nodes, std::vector<Value>& values);

// For work that no host lends threads to.
class CallerOnly : public Threads {
 public:
  int count() const override { return 1; }
  void run(size_t tasks, void (*task)(void*, size_t), void* context) override {
    for (size_t index = 0; index < tasks; ++index) task(context, index);
  }
};

}  // namespace oea
