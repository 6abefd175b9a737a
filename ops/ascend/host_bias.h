// Adds the bias of an FP8 product on the host, where the chip takes none or moves it between CANN releases.
#pragma once

#include "ops/spec/program.h"

namespace oea::ascend {

// The operands whose values add_bias() needs.
std::vector<Grid> grids_read_for_bias(const MatmulDescriptor& product);

// `scaled` is the product with its scales applied. A bias that belongs before the scales is scaled here.
void add_bias(const MatmulDescriptor& product, Inputs inputs, const float* scaled, void* out, Threads& threads);

}  // namespace oea::ascend
