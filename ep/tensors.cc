#include "ep/tensors.h"

namespace oea::ep {
namespace {

// Newer than the oldest headers. ONNX numbers the type 24, and ONNX Runtime's C API 26.
constexpr int kE8M0InOnnx = 24, kE8M0InApi = 26;

struct TypePair {
  int ort;
  Type ours;
};

constexpr TypePair kTypes[] = {
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, Type::float32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, Type::int8},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, Type::uint8},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, Type::boolean},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4, Type::int4},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4, Type::uint4},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, Type::int32},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, Type::int64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, Type::uint64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1, Type::float4_e2m1fn},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN, Type::float8_e4m3fn},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2, Type::float8_e5m2},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, Type::float16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, Type::bfloat16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, Type::none},  // an absent input, in shape inference
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, Type::float64},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, Type::int16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, Type::uint16},
    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, Type::uint32},
    {kE8M0InApi, Type::float8_e8m0fnu},
};

}  // namespace

Type type_of(ONNXTensorElementDataType type) {
  for (const TypePair& pair : kTypes) {
    if (pair.ort == type) return pair.ours;
  }
  if (type == declared_e8m0()) return Type::float8_e8m0fnu;
  throw TypeRefusal("an operand has element type " + std::to_string(type) + ", which no operator of the domain takes");
}

ONNXTensorElementDataType ort_type_of(Type type) {
  for (const TypePair& pair : kTypes) {
    if (pair.ours == type) return static_cast<ONNXTensorElementDataType>(pair.ort);
  }
  throw std::logic_error(std::string("ONNX has no type ") + name_of(type));
}

std::optional<ONNXTensorElementDataType> declared_e8m0() {
  if (!runtime_at_least(27)) return std::nullopt;
  return static_cast<ONNXTensorElementDataType>(runtime_at_least(31) ? kE8M0InApi : kE8M0InOnnx);
}

Tensor tensor_of(const OrtValue* value) {
  ONNXTensorElementDataType type;
  const int64_t* dims;
  size_t rank;
  check(api().GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
  return {type_of(type), Shape(dims, dims + rank), get<const void*>(api().GetTensorData, value)};
}

Tensor tensor_of(const OrtTensorTypeAndShapeInfo* info) {
  const auto dims = get_list<int64_t>(api().GetDimensionsCount, api().GetDimensions, info);
  Tensor tensor;
  tensor.type = type_of(get<ONNXTensorElementDataType>(api().GetTensorElementType, info));
  if (dims.empty()) tensor.shape = Shape::unranked();
  for (int64_t dim : dims) tensor.shape.push_back(dim < 0 ? Shape::kUnknown : dim);
  return tensor;
}

Tensor tensor_of(const OrtTypeInfo* info) {
  const auto* tensor_info =
      info ? get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, info) : nullptr;
  if (!tensor_info) throw TypeRefusal("an operand is not a tensor");
  return tensor_of(tensor_info);
}

}  // namespace oea::ep
