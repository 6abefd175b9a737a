// Attention: a few queries at a time against one head's packed keys and values, so memory is linear in the length.
#pragma once

#include "ops/cpu/kernels.h"
#include "ops/spec/program.h"

namespace oea::cpu {

// The present tensors may be null.
void run_attention(const Attention& op, const AttentionDescriptor& call, Inputs inputs, float* out, float* present_key,
                   float* present_value, const Kernels& kernels, Threads& threads);

}  // namespace oea::cpu
