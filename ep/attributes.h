// A node's attributes, from each of the places where ONNX Runtime shows them.
#pragma once

#include "ep/ort.h"
#include "ops/spec/operator.h"

namespace oea::ep {

Attributes attributes_of(const OrtNode* node);

// These two can only be asked by name, so they overlook an attribute that the operator does not have.
Attributes attributes_of(const OrtShapeInferContext* context, const std::string& op_type);
Attributes attributes_of(const OrtKernelInfo* info, const std::string& op_type);

}  // namespace oea::ep
