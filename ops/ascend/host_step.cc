#include "ops/ascend/step.h"
#include "ops/cpu/compile.h"

namespace oea::ascend {
namespace {

bool has(const std::vector<int>& values, int value) { return std::count(values.begin(), values.end(), value) != 0; }

class RunFrame : public Frame {
 public:
  explicit RunFrame(Run& run) : run_(run) {}
  Tensor input(int value) override { return run_.peek(value); }
  void* output(int value, Type type, const Shape& shape) override { return run_.produce_on_host(value, type, shape); }

 private:
  Run& run_;
};

}  // namespace

HostStep::HostStep(const Setting& setting, size_t first, size_t last, int sums)
    : setting_(setting), first_(first), last_(last), sums_(sums) {
  const Group& group = setting.group;
  std::vector<int> made;
  for (size_t index = first; index < last; ++index) {
    for (int value : group.nodes[index].inputs) {
      if (value != kAbsent && !group.values[value].constant && !has(made, value)) reads_.push_back(value);
    }
    made.insert(made.end(), group.nodes[index].outputs.begin(), group.nodes[index].outputs.end());
  }
  if (sums != kAbsent) reads_.push_back(sums);
  for (int value : made) {
    const auto reads_it = [&](const Node& node) { return has(node.inputs, value); };
    if (value == kAbsent) continue;
    if (group.values[value].exported || std::any_of(group.nodes.begin() + last, group.nodes.end(), reads_it)) {
      writes_.push_back(value);
    }
  }
}

const Program& HostStep::program() const {
  const std::lock_guard lock(mutex_);
  if (program_) return *program_;
  const Group& whole = setting_.group;
  Group part{{whole.nodes.begin() + first_, whole.nodes.begin() + last_}, whole.values};
  for (size_t value = 0; value < part.values.size(); ++value) {
    part.values[value].exported = has(writes_, static_cast<int>(value));
  }
  program_ =
      sums_ == kAbsent ? cpu::compile(part, setting_.kernels) : cpu::compile_epilogue(part, sums_, setting_.kernels);
  return *program_;
}

void HostStep::run(Run& run) const {
  if (first_ == last_) return;
  run.on_host(reads_, writes_, [this, &run] {
    RunFrame frame(run);
    program().run(frame, run.threads());
  });
}

}  // namespace oea::ascend
