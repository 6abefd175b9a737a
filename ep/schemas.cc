#include "ep/schemas.h"

#include <deque>

#include "ep/custom_kernel.h"
#include "ep/inference.h"
#include "ep/tensors.h"

namespace oea::ep {
namespace {

// Schemas admit as much as they can, because the resolver explains a refusal better than ONNX Runtime does.
constexpr auto kAny = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

using Types = std::vector<ONNXTensorElementDataType>;

struct Slots {
  Types types;
  int required;   // a node lists at least this many
  bool variadic;  // then there is one type

  OrtCustomOpInputOutputCharacteristic kind(size_t slot) const {
    if (variadic) return INPUT_OUTPUT_VARIADIC;
    return static_cast<int>(slot) < required ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  }
};

Slots optional(Types types) { return {std::move(types), 0, false}; }
Slots floats(size_t most) { return {Types(most, kFloat), 1, false}; }

// As outputs, this is the only form for which ONNX Runtime does not guess a type from the inputs.
Slots at_least(int count) { return {{kAny}, count, true}; }

struct Schema : OrtCustomOp {
  Schema(const char* name, Slots input_slots, Slots output_slots)
      : OrtCustomOp{}, op_type(name), inputs(std::move(input_slots)), outputs(std::move(output_slots)) {
    version = kApiVersion;
    GetName = [](const OrtCustomOp* op) { return of(op).op_type; };
    // Null is the CPU provider, which so serves whatever ours does not claim.
    GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };

    GetInputTypeCount = [](const OrtCustomOp* op) { return of(op).inputs.types.size(); };
    GetInputType = [](const OrtCustomOp* op, size_t slot) { return of(op).inputs.types[slot]; };
    GetInputCharacteristic = [](const OrtCustomOp* op, size_t slot) { return of(op).inputs.kind(slot); };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return of(op).outputs.types.size(); };
    GetOutputType = [](const OrtCustomOp* op, size_t slot) { return of(op).outputs.types[slot]; };
    GetOutputCharacteristic = [](const OrtCustomOp* op, size_t slot) { return of(op).outputs.kind(slot); };
    GetVariadicInputMinArity = [](const OrtCustomOp* op) { return of(op).inputs.required; };
    GetVariadicOutputMinArity = [](const OrtCustomOp* op) { return of(op).outputs.required; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 0; };

    InferOutputShapeFn = infer;
    CreateKernelV2 = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return guarded([&] { *kernel = create_custom_kernel(of(op).op_type, info).release(); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return static_cast<Kernel*>(kernel)->run(context);
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

  static const Schema& of(const OrtCustomOp* op) { return *static_cast<const Schema*>(op); }

  // ONNX Runtime ignores a status returned from here, and then fails for want of an output type with no word of the
  // cause. It does catch an exception, as it does from ONNX's own inference functions, and adds the node's name.
  static OrtStatus* infer(const OrtCustomOp* op, OrtShapeInferContext* context) {
    try {
      infer_shapes(of(op).op_type, of(op).outputs.required, context);
      return nullptr;
    } catch (const std::exception&) {
      throw std::runtime_error(describe_current_error());
    }
  }

  const char* op_type;
  Slots inputs, outputs;
};

// "Any" leaves E8M0 out. To admit it, each pair of scale types needs a schema of its own.
Types scale_types() {
  const auto e8m0 = declared_e8m0();
  if (!e8m0) return {kAny};
  return {kFloat, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
          ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
          ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, *e8m0,
          // The likeliest mistakes, for the resolver to explain.
          ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
          ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32};
}

std::deque<Schema> all_schemas() {
  std::deque<Schema> schemas;
  schemas.emplace_back("DynamicQuantV3", optional(Types(DynamicQuant::kGroupIndex + 1, kAny)), at_least(2));
  schemas.emplace_back("Elementwise", at_least(1), at_least(1));
  schemas.emplace_back("Normalize", optional(Types(Normalize::kBias + 1, kAny)), floats(1));
  schemas.emplace_back("Attention", optional(Types(kMaxInputs, kAny)), floats(kMaxOutputs));
  Types inputs(QuantMatmul::kX2ZeroPoint + 1, kAny);
  for (auto x1_scale : scale_types()) {
    for (auto x2_scale : scale_types()) {
      inputs[QuantMatmul::kX1Scale] = x1_scale;
      inputs[QuantMatmul::kX2Scale] = x2_scale;
      schemas.emplace_back("QuantMatmulV5", optional(inputs), at_least(1));
    }
  }
  return schemas;
}

}  // namespace

OrtCustomOpDomain* operator_domain() {
  static const auto& schemas = *new auto(all_schemas());
  static OrtCustomOpDomain* const domain = [] {
    auto* made = get<OrtCustomOpDomain*>(api().CreateCustomOpDomain, kDomain);
    for (const Schema& schema : schemas) check(api().CustomOpDomain_Add(made, &schema));
    return made;
  }();
  return domain;
}

}  // namespace oea::ep
