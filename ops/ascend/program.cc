#include "ops/ascend/program.h"

#include "ops/ascend/context.h"
#include "ops/cpu/compile.h"

namespace oea::ascend {
namespace {

class NpuProgram : public Program {
 public:
  NpuProgram(const Group& group, int npu, const Options& options, const Gate& gate)
      : setting_{group, npu, options, gate, cpu::kernels_for(cpu::selected_isa())}, lanes_(LanePool::of(npu)) {
    infer_values(setting_.group.nodes, setting_.group.values);
  }

  ~NpuProgram() override {
    const Binding binding(setting_.npu, std::nothrow);
    steps_.clear();
    lanes_.reset();
  }

  // False if the chip has no part in the group.
  bool build() {
    const Binding binding(setting_.npu);
    const size_t count = setting_.group.nodes.size();
    size_t first_on_host = 0;
    for (size_t index = 0; index < count; ++index) {
      const size_t last = index + (has_epilogue(index) ? 2 : 1);
      if (std::unique_ptr<DeviceStep> step = device_step(index, last)) {
        add_host_step(first_on_host, index);
        for (size_t kept = index; kept < last; ++kept) keep_constants(setting_.group.nodes[kept]);
        steps_.push_back(std::move(step));
        first_on_host = last;
      }
    }
    if (steps_.empty()) return false;
    add_host_step(first_on_host, count);
    return true;
  }

  void run(Frame& frame, Threads& threads) const override {
    const Binding binding(setting_.npu);
    // An error drops the lane, since a fault may have stopped its stream for good.
    std::unique_ptr<Lane> lane = lanes_->take();
    Run run(setting_.group, frame, threads, *lane);
    for (const auto& step : steps_) step->run(run);
    run.finish();
    lanes_->give_back(std::move(lane));
  }

 private:
  bool has_epilogue(size_t index) const {
    const std::vector<Node>& nodes = setting_.group.nodes;
    return std::holds_alternative<QuantMatmul>(nodes[index].op) && index + 1 < nodes.size() &&
           std::holds_alternative<Elementwise>(nodes[index + 1].op);
  }

  std::unique_ptr<DeviceStep> device_step(size_t index, size_t last) {
    const Node& node = setting_.group.nodes[index];
    std::unique_ptr<DeviceStep> step;
    if (std::holds_alternative<QuantMatmul>(node.op)) {
      setting_.group.values.push_back({{Type::int32, Shape::unranked()}});
      step = product_step(setting_, index, last, static_cast<int>(setting_.group.values.size()) - 1);
    } else if (std::holds_alternative<DynamicQuant>(node.op)) {
      step = quantization_step(setting_, index);
    } else {
      const std::vector<Tensor> inputs = known_inputs(node, setting_.group.values);
      announce(setting_, node, place(cann().chip, node.op, {inputs.data(), inputs.size()}));
    }
    return step && step->prepare() ? std::move(step) : nullptr;
  }

  void add_host_step(size_t first, size_t last) {
    if (first >= last) return;
    auto step = std::make_unique<HostStep>(setting_, first, last);
    step->program();
    steps_.push_back(std::move(step));
  }

  // A run may need them for a mode that was not foreseen, or for the CPU.
  void keep_constants(const Node& node) {
    for (int index : node.inputs) {
      if (index == kAbsent || !setting_.group.values[index].constant || constants_.count(index)) continue;
      Tensor& tensor = setting_.group.values[index].tensor;
      constants_[index].assign(tensor.as<uint8_t>(), tensor.as<uint8_t>() + tensor.bytes());
      tensor.data = constants_[index].data();
    }
  }

  Setting setting_;
  std::map<int, std::vector<uint8_t>> constants_;
  std::shared_ptr<LanePool> lanes_;
  std::vector<std::unique_ptr<Step>> steps_;
};

}  // namespace

std::unique_ptr<Program> build_program(const Group& group, int npu, const Options& options, const Gate& gate) {
  auto program = std::make_unique<NpuProgram>(group, npu, options, gate);
  if (program->build()) return program;
  return cpu::compile(group);
}

}  // namespace oea::ascend
