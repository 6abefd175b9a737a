// Offers the provider's devices to ONNX Runtime: the CPU, and each NPU found.
#pragma once

#include "ep/ort.h"

namespace oea::ep {

// More than one only when the devices do not fit into one. They are never released, since a host may unregister the
// library while a session lives.
const std::vector<OrtEpFactory*>& factories();

}  // namespace oea::ep
