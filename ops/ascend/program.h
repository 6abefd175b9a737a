// Cuts a group into steps for the chip and for the host, and runs them.
#pragma once

#include "ops/ascend/step.h"

namespace oea::ascend {

// Sends the chip only forms that `gate` lets pass.
std::unique_ptr<Program> build_program(const Group& group, int npu, const Options& options, const Gate& gate);

}  // namespace oea::ascend
