// Turns nodes whose values have names, as in ONNX, into a group, and checks all that is known of them.
#pragma once

#include <functional>
#include <unordered_map>

#include "ops/spec/program.h"

namespace oea::ep {

struct NamedValue {
  std::string name;  // empty when absent
  Tensor tensor;     // as the model declares it
  bool constant = false;
};

// Filled in by a reader once the node's name is known, so that the reader's refusals can carry that name.
struct NodeContents {
  Attributes attributes;
  std::vector<NamedValue> inputs, outputs;
};

// A group, and for each of its values the position among the inputs or outputs of ONNX Runtime's kernel.
struct BoundGroup {
  Group group;
  std::vector<int> positions;
};

class GroupBuilder {
 public:
  // Nodes come in the order of execution. `name` may be empty.
  void add(const std::string& name, const std::string& op_type, const std::function<NodeContents()>& read);

  BoundGroup bind(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) &&;

 private:
  void add_checked(Node node, const NodeContents& contents);
  int add_value(const std::string& name, const Value& value);

  Group group_;
  std::unordered_map<std::string, int> indices_;
};

}  // namespace oea::ep
