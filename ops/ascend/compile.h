// The Ascend back end's entry point.
#pragma once

#include <memory>

#include "ops/ascend/cann.h"
#include "ops/ascend/options.h"

namespace oea::ascend {

// Takes any group. What the chip cannot take runs on the CPU kernels, node by node. The first use of a form on an NPU
// checks a known case, and a form that fails it is not used again. `npu` is below cann().npu_count.
// Here and in a run, a failed CANN call is a DeviceError, after which the program may be run again.
std::unique_ptr<Program> compile(const Group& group, int npu, const Options& options = {});

}  // namespace oea::ascend
