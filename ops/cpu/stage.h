// Neighbouring nodes that share their passes over memory.
#pragma once

#include <memory>

#include "ops/cpu/matmul.h"

namespace oea::cpu {

// One run's tensors, by index into Group::values.
class RunValues {
 public:
  RunValues(const std::vector<Value>& values, Frame& frame, Arena& arena);

  Tensor& operator[](int value) { return tensors_[value]; }
  Arena& arena() { return arena_; }
  Inputs inputs_of(const Node& node);
  // Gives an output its type and shape.
  void describe(const Node& node, int slot, const Tensor& description);
  // The same, and memory: the host's if it wants the value. Null if the node leaves the slot out.
  void* make(const Node& node, int slot, const Tensor& description);
  // The same, with scratch memory if the node leaves the slot out.
  void* make_needed(const Node& node, int slot, const Tensor& description);

 private:
  const std::vector<Value>& values_;
  Frame& frame_;
  Arena& arena_;
  Tensor* tensors_;
};

// An Attention, or any stretch of a prologue, DynamicQuantV3, QuantMatmulV5, and Elementwise as its epilogue.
struct Stage {
  std::vector<const Node*> prologue;
  const Node *quantize = nullptr, *multiply = nullptr, *elementwise = nullptr;
  const Node* attention = nullptr;
  std::unique_ptr<Matmul> matmul;
  int given_sums = kAbsent;

  void run(RunValues& values, const Kernels& kernels, Threads& threads) const;

 private:
  void run_product(RunValues& values, Quantizer* quantizer, const Prologue* pending, const Kernels& kernels,
                   Threads& threads) const;
};

}  // namespace oea::cpu
