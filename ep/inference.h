// Types and shapes of a node's outputs, while ONNX Runtime loads a model.
#pragma once

#include "ep/ort.h"

namespace oea::ep {

// Throws for a node that is already known to be invalid.
void infer_shapes(const std::string& op_type, size_t required_outputs, OrtShapeInferContext* context);

}  // namespace oea::ep
