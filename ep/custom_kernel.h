// The kernel of a node that the provider has not claimed. ONNX Runtime's own CPU provider runs it, one node at a time.
#pragma once

#include "ep/kernel.h"

namespace oea::ep {

std::unique_ptr<Kernel> create_custom_kernel(const std::string& op_type, const OrtKernelInfo* info);

}  // namespace oea::ep
