#include "ep/npu.h"

#include "ep/placements.h"
#include "ops/ascend/compile.h"

namespace oea::ep {
namespace {

NpuSurvey take_survey() {
  const ascend::Cann& cann = ascend::cann();
  NpuSurvey survey{{}, cann.why_none};
  for (int index = 0; index < cann.npu_count; ++index) {
    survey.npus.push_back({index, {{"soc", cann.soc_name}, {"chip", name_of(cann.chip)}, {"cann", cann.version}}});
  }
  return survey;
}

// Keeps the session's report for as long as the session has a program.
class ReportedProgram : public Program {
 public:
  ReportedProgram(std::unique_ptr<Program> program, std::shared_ptr<PlacementReport> report)
      : program_(std::move(program)), report_(std::move(report)) {}
  void run(Frame& frame, Threads& threads) const override { program_->run(frame, threads); }

 private:
  std::unique_ptr<Program> program_;
  std::shared_ptr<PlacementReport> report_;
};

}  // namespace

const NpuSurvey& survey_npus() {
  static const NpuSurvey& survey = *new auto(take_survey());
  return survey;
}

std::unique_ptr<Program> compile_for_npu(const Group& group, const Options& options, const OrtLogger* logger) {
  const auto name = options.given.find("report");
  const std::shared_ptr<PlacementReport> report =
      PlacementReport::of(logger, name == options.given.end() ? "" : name->second);
  ascend::Options settings;
  settings.strict = options.strict;
  settings.on_placement = [report = report.get()](const Node& node, const Placement& placement, bool setback) {
    report->add(node, placement, setback);
  };
  return std::make_unique<ReportedProgram>(ascend::compile(group, *options.npu, settings), report);
}

}  // namespace oea::ep
