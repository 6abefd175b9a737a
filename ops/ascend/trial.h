// Runs a form's known case on an NPU and on the CPU kernels, and compares the two.
#pragma once

#include "ops/ascend/known_case.h"
#include "ops/ascend/step.h"

namespace oea::ascend {

struct Trial {
  enum Outcome { passed, refused, mismatch };

  Outcome outcome = passed;
  std::string detail;
  // The best of the timed runs, from host memory to host memory. The CPU has one thread.
  double npu_seconds = 0, cpu_seconds = 0;
};

std::vector<Form> forms_of(Chip chip);
std::string name_of(const Form& form);
using oea::name_of;

// A fault of the device is a DeviceError, and says nothing about the form.
Trial run_trial(int npu, const Form& form, CaseSize size, int timed_runs);

}  // namespace oea::ascend
