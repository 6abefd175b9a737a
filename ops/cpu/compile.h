// The CPU back end's entry point.
#pragma once

#include <memory>

#include "ops/cpu/isa.h"
#include "ops/spec/program.h"

namespace oea::cpu {

// Takes any group, checks what is known of it and packs its constant weights. Along a chain Normalize,
// DynamicQuantV3, QuantMatmulV5, Elementwise, or any stretch of it, neighbours share their passes over memory.
// Here and in a run, a Refusal starts with the node's name.
std::unique_ptr<Program> compile(const Group& group, const Kernels& kernels = kernels_for(selected_isa()));

// One QuantMatmulV5 on ungrouped integers, and its Elementwise if any, whose multiplication happened elsewhere. The
// program reads value `sums`: int32 of the output's shape, the products of the codes (less 128 for uint8, 8 for uint4)
// summed over k. It applies zero points, scales and bias exactly as compile()'s program does.
std::unique_ptr<Program> compile_epilogue(const Group& group, int sums,
                                          const Kernels& kernels = kernels_for(selected_isa()));

}  // namespace oea::cpu
