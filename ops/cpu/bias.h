// A product's bias as rows of n values, in the type and at the place where the epilogue adds it.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/plan.h"

namespace oea::cpu {

// At most one of the arrays is set. The input itself serves where it can.
struct Bias {
  Bias(const MatmulDescriptor& product, const Plan& plan, Inputs inputs, const Kernels& kernels, Arena& arena);

  const int32_t* integers = nullptr;
  const float *before = nullptr, *after = nullptr;
  int64_t batch_stride = 0;
};

}  // namespace oea::cpu
