// The instruction sets that have kernels, and the choice among them.
#pragma once

#include <string>
#include <vector>

namespace oea::cpu {

struct Kernels;

// Those this processor runs, slowest first.
std::vector<std::string> available_isas();

// ORT_ASCEND_ISA if it is set, else the fastest. The variable is read at each call.
std::string selected_isa();

// Refuses a name that is unknown or that this processor lacks.
const Kernels& kernels_for(const std::string& isa);

}  // namespace oea::cpu
