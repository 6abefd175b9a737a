// Brings an operand from the way it is stored to one code in each byte.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/kernels.h"
#include "ops/spec/quant_matmul.h"

namespace oea::cpu {

// The codes in their stored order, with int4 sign-extended. An 8-bit tensor is not copied.
const uint8_t* byte_codes(const Tensor& tensor, Type format, const Kernels& kernels, Arena& arena);

// x1 as [batch][m][k].
const uint8_t* activation_codes(const MatmulDescriptor& product, Inputs inputs, const Kernels& kernels, Arena& arena);

// x2 as [batch][k][n], or [batch][n][k] when it is transposed.
const uint8_t* weight_codes(const MatmulDescriptor& product, Inputs inputs, const Kernels& kernels, Arena& arena);

// Twice the value of each FP4 code, as signed bytes.
const uint8_t* doubled_fp4();

// T-CG's weights from x2's codes. The chip rounds weight x scale to the scale's type, and that to E4M3.
const uint8_t* scaled_to_fp8(const uint8_t* codes, const MatmulDescriptor& product, Inputs inputs,
                             const Kernels& kernels, Arena& arena);

}  // namespace oea::cpu
