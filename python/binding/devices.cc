#include "python/binding/devices.h"

#include <pybind11/stl.h>

#include "ops/ascend/trial.h"

namespace oea::binding {
namespace {

namespace py = pybind11;

py::tuple survey() {
  const ascend::Cann& cann = ascend::cann();
  return py::make_tuple(cann.npu_count, name_of(cann.chip), cann.soc_name, cann.version, cann.library, cann.why_none);
}

std::vector<std::pair<std::string, std::string>> npu_modes() {
  std::vector<std::pair<std::string, std::string>> modes;
  for (const ascend::Form& form : ascend::forms_of(ascend::cann().chip)) {
    modes.emplace_back(std::holds_alternative<QuantForm>(form) ? "DynamicQuantV3" : "QuantMatmulV5",
                       ascend::name_of(form));
  }
  return modes;
}

std::tuple<std::string, std::string, double, double> try_npu_mode(int npu, size_t mode, int64_t m, int64_t k, int64_t n,
                                                                  int timed_runs) {
  constexpr const char* kOutcomes[] = {"passed", "refused", "mismatch"};
  if (npu < 0 || npu >= ascend::cann().npu_count) throw Refusal("there is no NPU " + std::to_string(npu));
  const ascend::Form form = ascend::forms_of(ascend::cann().chip).at(mode);
  try {
    const ascend::Trial trial = ascend::run_trial(npu, form, {m, k, n}, timed_runs);
    return {kOutcomes[trial.outcome], trial.detail, trial.npu_seconds, trial.cpu_seconds};
  } catch (const ascend::DeviceError& fault) {
    return {"fault", fault.what(), 0, 0};
  }
}

}  // namespace

void bind_devices(py::module_& module) {
  module.def("survey_npus", survey);
  module.def("npu_modes", npu_modes);
  module.def("try_npu_mode", try_npu_mode, py::call_guard<py::gil_scoped_release>());
}

}  // namespace oea::binding
