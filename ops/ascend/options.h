// What a host may ask of the Ascend back end.
#pragma once

#include <functional>
#include <stdexcept>

#include "ops/spec/chips.h"
#include "ops/spec/program.h"

namespace oea::ascend {

// Under Options::strict, a node would have fallen back to the CPU.
struct NotOnNpu : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  bool strict = false;
  // Told each node's placement when its group is compiled, and each new one that a run finds, on that run's thread.
  // `setback` marks a fallback, or a mode that the chip should have taken and did not.
  std::function<void(const Node& node, const Placement& placement, bool setback)> on_placement;
};

}  // namespace oea::ascend
