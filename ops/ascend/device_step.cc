#include "ops/ascend/step.h"

namespace oea::ascend {
namespace {

// Shapes are without number, and so are the reasons that quote them.
constexpr size_t kRefusalsKept = 256, kPlacementsKept = 16;

}  // namespace

void announce(const Setting& setting, const Node& node, const Placement& placement, bool setback) {
  if (placement.fallback && setting.options.strict) {
    throw NotOnNpu(node.name + ": strict forbids falling back to the CPU, but " + placement.reason);
  }
  if (setting.options.on_placement) setting.options.on_placement(node, placement, setback || placement.fallback);
}

DeviceStep::DeviceStep(const Setting& setting, size_t index, size_t last)
    : setting_(setting), node_(setting.group.nodes[index]), chip_(cann().chip), on_cpu_(setting, index, last) {}

std::vector<Tensor> DeviceStep::peek_inputs(Run& run) const {
  std::vector<Tensor> inputs;
  for (int value : node_.inputs) inputs.push_back(value == kAbsent ? Tensor{} : run.peek(value));
  return inputs;
}

void* DeviceStep::resident(int slot, const Argument& argument, Inputs inputs) const {
  if (!argument || argument.part == Argument::kChanging) return nullptr;
  for (int source : argument.sources) {
    if (source >= 0 && !setting_.group.values[node_.inputs[source]].constant) return nullptr;
  }
  const size_t bytes = argument.bytes();
  const std::tuple key{slot, argument.type, argument.part, bytes};
  const std::lock_guard lock(mutex_);
  if (const auto found = residents_.find(key); found != residents_.end()) return found->second.get();

  std::vector<uint8_t> staged(argument.kind == Argument::verbatim ? 0 : bytes);
  if (!staged.empty()) argument.fill(inputs, staged.data());
  const void* host = staged.empty() ? inputs[argument.sources[0]].data : staged.data();
  Buffer buffer = allocate(Space::device, bytes);
  OEA_ACL_CALL(aclrtMemcpy, buffer.get(), bytes, host, bytes, acl::kHostToDevice);
  return residents_.emplace(key, std::move(buffer)).first->second.get();
}

Descriptor DeviceStep::send(Run& run, int slot, const Argument& argument, std::vector<Tensor>& inputs) const {
  void* device = resident(slot, argument, {inputs.data(), inputs.size()});
  return describe(argument, argument && !device ? run.upload(argument, node_, inputs) : device);
}

std::optional<std::string> DeviceStep::attempt(const Form& form, Inputs inputs,
                                               const std::function<void()>& launch) const {
  std::vector<Shape> shapes;
  for (int slot = 0; slot < inputs.size(); ++slot) shapes.push_back(inputs[slot].shape);
  std::unique_lock lock(mutex_);
  for (const Refused& refused : refused_) {
    if (refused.form == form && refused.shapes == shapes) return refused.reason;
  }
  lock.unlock();
  try {
    launch();
    return std::nullopt;
  } catch (const ChipRefusal& refusal) {
    lock.lock();
    if (refused_.size() == kRefusalsKept) refused_.clear();
    refused_.push_back({form, std::move(shapes), refusal.what()});
    return refusal.what();
  }
}

void DeviceStep::note(const Placement& placement, bool setback) const {
  const std::lock_guard lock(mutex_);
  const auto same_way = [&](const Placement& old) {
    return old.route == placement.route && old.mode == placement.mode;
  };
  const auto same = [&](const Placement& old) {
    return same_way(old) && old.fallback == placement.fallback &&
           (old.reason == placement.reason || noted_.size() >= kPlacementsKept);
  };
  if (std::any_of(noted_.begin(), noted_.end(), same)) return;
  announce(setting_, node_, placement, setback);
  noted_.push_back(placement);
}

}  // namespace oea::ascend
