// What the provider asks of the Ascend back end.
#pragma once

#include "ep/options.h"
#include "ops/spec/program.h"

namespace oea::ep {

struct NpuDevice {
  int index;
  std::map<std::string, std::string> metadata;  // shown as the device's ep_metadata
};

struct NpuSurvey {
  std::vector<NpuDevice> npus;
  std::string why_none;  // shown as the CPU device's ep_metadata["no_npu"]
};

// Looks once in a process. It never throws, because a failed registration can crash the host at exit.
const NpuSurvey& survey_npus();

// For the NPU that options.npu names. Every node has a name.
std::unique_ptr<Program> compile_for_npu(const Group& group, const Options& options, const OrtLogger* logger);

}  // namespace oea::ep
