#include "ops/ascend/compile.h"

#include "ops/ascend/program.h"
#include "ops/ascend/trial.h"

namespace oea::ascend {
namespace {

class Verdicts {
 public:
  // Two threads may both try a new form. That is rare, and cheaper than having every run wait for the lock.
  std::optional<std::string> objection(int npu, const Form& form) {
    std::unique_lock lock(mutex_);
    for (const Verdict& verdict : verdicts_) {
      if (verdict.npu == npu && verdict.form == form) return verdict.objection;
    }
    lock.unlock();
    const Trial trial = run_trial(npu, form, {}, 0);
    std::optional<std::string> objection;
    if (trial.outcome != Trial::passed) objection = name_of(form) + " failed its first-use check: " + trial.detail;
    lock.lock();
    verdicts_.push_back({npu, form, objection});
    return objection;
  }

 private:
  struct Verdict {
    int npu;
    Form form;
    std::optional<std::string> objection;
  };

  std::mutex mutex_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

std::unique_ptr<Program> compile(const Group& group, int npu, const Options& options) {
  static auto* verdicts = new Verdicts;
  return build_program(group, npu, options, [npu](const Form& form) { return verdicts->objection(npu, form); });
}

}  // namespace oea::ascend
