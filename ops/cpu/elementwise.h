// Elementwise on its own.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/spec/program.h"

namespace oea::cpu {

void run_elementwise(const Elementwise& op, Inputs inputs, const Tensor& out, const Kernels& kernels, Threads& threads);

}  // namespace oea::cpu
