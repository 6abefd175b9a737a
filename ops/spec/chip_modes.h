// The table of the chips' product modes.
#pragma once

#include "ops/spec/chips.h"

namespace oea {

// Where several rows fit a call, the earlier one is the cheaper.
const std::vector<ProductMode>& product_modes();

}  // namespace oea
