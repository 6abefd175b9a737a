// ONNX Runtime's element types and tensors, as ours.
#pragma once

#include <optional>

#include "ep/ort.h"
#include "ops/spec/tensor.h"

namespace oea::ep {

// Refuses a type that no operator takes.
Type type_of(ONNXTensorElementDataType type);
ONNXTensorElementDataType ort_type_of(Type type);

// The number under which a schema admits ONNX's E8M0 type. Releases before 1.27 have none.
std::optional<ONNXTensorElementDataType> declared_e8m0();

// Borrows the value's data, and does not allocate.
Tensor tensor_of(const OrtValue* value);

// What is known before a run. ONNX Runtime reports an unknown rank as rank 0, so a scalar is unranked too.
Tensor tensor_of(const OrtTensorTypeAndShapeInfo* info);
Tensor tensor_of(const OrtTypeInfo* info);

}  // namespace oea::ep
