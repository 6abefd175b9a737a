#include "ep/inference.h"

#include <atomic>
#include <random>

#include "ep/attributes.h"
#include "ep/tensors.h"

namespace oea::ep {
namespace {

using Outputs = std::array<Tensor, kMaxOutputs>;
using Symbols = std::vector<std::string>;  // by axis; empty where a dimension has no name

// ONNX Runtime takes dimensions of one name to be equal, also in a model that another process optimized and saved.
std::string new_symbol() {
  static const unsigned process = std::random_device()();
  static std::atomic<uint64_t> next = 0;
  return "ascend_" + std::to_string(process) + "_" + std::to_string(next++);
}

Symbols symbols_of(const OrtTensorTypeAndShapeInfo* info) {
  const auto names = get_list<const char*>(api().GetDimensionsCount, api().GetSymbolicDimensions, info);
  return {names.begin(), names.end()};
}

Outputs infer_with_dimension(const Operator& op, std::vector<Tensor> inputs, int axis, int64_t size) {
  inputs[0].shape[axis] = size;
  try {
    return infer_outputs(op, {inputs.data(), inputs.size()});
  } catch (const Refusal&) {
    return {};
  }
}

// Hands the names of the first input's dimensions on, so that ONNX Runtime can reuse buffers and fuse around us. The
// resolver knows no names, so it is tried with two sizes: an output dimension that follows both is that dimension.
// One of them is 1, which a broadcast dimension does not follow.
std::array<Symbols, kMaxOutputs> inherited_symbols(const Operator& op, const std::vector<Tensor>& inputs,
                                                   const Symbols& given) {
  constexpr int64_t kOtherSize = 7;
  std::array<Symbols, kMaxOutputs> inherited;
  inherited.fill(Symbols(Shape::kMaxRank));
  for (int axis = 0; axis < static_cast<int>(given.size()); ++axis) {
    if (given[axis].empty()) continue;
    const Outputs one = infer_with_dimension(op, inputs, axis, 1);
    const Outputs other = infer_with_dimension(op, inputs, axis, kOtherSize);
    for (int slot = 0; slot < kMaxOutputs; ++slot) {
      for (int at = 0; at < std::min(one[slot].shape.rank(), other[slot].shape.rank()); ++at) {
        if (one[slot].shape[at] == 1 && other[slot].shape[at] == kOtherSize) inherited[slot][at] = given[axis];
      }
    }
  }
  return inherited;
}

void set_output(OrtShapeInferContext* context, size_t slot, const Tensor& output, Symbols symbols) {
  std::vector<const char*> names;
  for (int axis = 0; axis < output.shape.rank(); ++axis) {
    // Without a name, an unknown dimension would be written as the number -1.
    if (output.shape[axis] == Shape::kUnknown && symbols[axis].empty()) symbols[axis] = new_symbol();
    names.push_back(symbols[axis].c_str());
  }
  const Owned<OrtTensorTypeAndShapeInfo> info(get<OrtTensorTypeAndShapeInfo*>(api().CreateTensorTypeAndShapeInfo),
                                              api().ReleaseTensorTypeAndShapeInfo);
  check(api().SetTensorElementType(info.get(), ort_type_of(output.type)));
  check(api().SetDimensions(info.get(), output.shape.begin(), names.size()));
  check(api().SetSymbolicDimensions(info.get(), names.data(), names.size()));
  succeeded(
      api().ShapeInferContext_SetOutputTypeShape(context, slot, info.get()));  // the node may not have this output
}

}  // namespace

void infer_shapes(const std::string& op_type, size_t required_outputs, OrtShapeInferContext* context) {
  const Operator op = parse_operator(op_type, attributes_of(context, op_type));
  std::vector<Tensor> inputs(get<size_t>(api().ShapeInferContext_GetInputCount, context));
  Symbols symbols;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    OrtTensorTypeAndShapeInfo* info = nullptr;  // stays the context's
    if (!succeeded(api().ShapeInferContext_GetInputTypeShape(context, slot, &info)) || !info) continue;
    inputs[slot] = tensor_of(info);
    if (slot == 0) symbols = symbols_of(info);
  }

  const Outputs outputs = infer_outputs(op, {inputs.data(), inputs.size()});
  const auto inherited = inherited_symbols(op, inputs, symbols);
  // Nothing tells how many outputs the node has, and older releases abort when one past the last is set.
  const size_t settable = runtime_at_least(29) ? outputs.size() : required_outputs;
  for (size_t slot = 0; slot < settable; ++slot) {
    // A type cannot be set without a shape, and no shape means a scalar. The model's value_info has to give that type.
    if (outputs[slot] && outputs[slot].shape.ranked()) set_output(context, slot, outputs[slot], inherited[slot]);
  }
}

}  // namespace oea::ep
