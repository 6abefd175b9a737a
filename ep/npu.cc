#include "ep/npu.h"

namespace oea::ep {

const NpuSurvey& survey_npus() {
  static const NpuSurvey survey{{}, "this build has no Ascend back end"};
  return survey;
}

std::unique_ptr<Program> compile_for_npu(const Group&, const Options&, const OrtLogger*) {
  throw std::runtime_error(survey_npus().why_none);
}

}  // namespace oea::ep
