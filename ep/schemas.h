// Declares our operators to ONNX Runtime.
#pragma once

#include "ep/ort.h"

namespace oea::ep {

// Made once and never released: sessions and their options point to it.
OrtCustomOpDomain* operator_domain();

}  // namespace oea::ep
