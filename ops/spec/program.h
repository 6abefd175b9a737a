// What a host hands to a back end, and what it gets back.
#pragma once

#include <string>
#include <vector>

#include "ops/spec/operator.h"

namespace oea {

constexpr int kAbsent = -1;

struct Node {
  std::string name;
  Operator op;
  std::vector<int> inputs, outputs;  // indices into Group::values, or kAbsent
};

struct Value {
  Tensor tensor;          // what is known before a run
  bool constant = false;  // then tensor.data is valid while the group is compiled, and no longer
  bool exported = false;  // a node's output that the host wants
};

// Neighbouring nodes that run as one, in the order of execution.
struct Group {
  std::vector<Node> nodes;
  std::vector<Value> values;
};

// The host's threads. Tasks may all run on the caller, so none may wait for another, and none may throw.
class Threads {
 public:
  virtual ~Threads() = default;
  virtual int count() const = 0;  // steers how work is cut, never the result
  virtual void run(size_t tasks, void (*task)(void* context, size_t index), void* context) = 0;
};

// One run's inputs and outputs, by index into Group::values.
class Frame {
 public:
  virtual ~Frame() = default;
  virtual Tensor input(int value) = 0;  // asked only for values that are neither constant nor made by the group
  virtual void* output(int value, Type type, const Shape& shape) = 0;  // asked once for each exported value
};

// A compiled group. It owns what it needs of the constants, and any number of threads may run it at once.
class Program {
 public:
  virtual ~Program() = default;
  virtual void run(Frame& frame, Threads& threads) const = 0;
};

}  // namespace oea
