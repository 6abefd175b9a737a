#include "ops/ascend/run.h"

#include <cstring>
#include <utility>

namespace oea::ascend {

Run::Run(const Group& group, Frame& frame, Threads& threads, Lane& lane)
    : group_(group), frame_(frame), threads_(threads), lane_(lane), slots_(group.values.size()) {}

Run::Slot& Run::slot(int value) {
  Slot& slot = slots_[value];
  if (slot.state == State::unread) {
    slot.tensor = group_.values[value].constant ? group_.values[value].tensor : frame_.input(value);
    slot.state = State::on_host;
  }
  return slot;
}

const Tensor& Run::peek(int value) {
  if (slot(value).state == State::promised) finish();
  return slots_[value].tensor;
}

const Tensor& Run::fetch(int value) {
  start_download(value);
  if (slots_[value].state != State::on_host) finish();
  return slots_[value].tensor;
}

void Run::start_download(int value) {
  Slot& slot = this->slot(value);
  if (slot.state != State::on_device) return;
  slot.tensor.data = lane_.download(slot.device, slot.tensor.bytes());
  slot.pinned = true;
  slot.state = State::downloading;
}

void* Run::produce_on_host(int value, Type type, const Shape& shape) {
  Slot& slot = slots_[value] = {State::on_host, {type, shape}, !group_.values[value].exported};
  void* data = slot.pinned ? lane_.pinned_memory(slot.tensor.bytes()) : frame_.output(value, type, shape);
  slot.tensor.data = data;
  return data;
}

void Run::produce_on_device(int value, const Tensor& tensor, const std::vector<void*>& pieces) {
  if (pieces.size() == 1) {
    slots_[value] = {State::on_device, tensor, false, pieces[0]};
    if (!group_.values[value].exported) return;
    on_host({value}, {}, [this, value, tensor] {
      std::memcpy(frame_.output(value, tensor.type, tensor.shape), slots_[value].tensor.data, tensor.bytes());
    });
    return;
  }
  const size_t bytes = tensor.bytes() / pieces.size();
  std::vector<const void*> copies;
  for (const void* piece : pieces) copies.push_back(lane_.download(piece, bytes));
  slots_[value].state = State::promised;
  waiting_.push_back([this, value, tensor, bytes, copies] {
    auto* whole = static_cast<char*>(produce_on_host(value, tensor.type, tensor.shape));
    for (size_t piece = 0; piece < copies.size(); ++piece) std::memcpy(whole + piece * bytes, copies[piece], bytes);
  });
}

void Run::on_host(const std::vector<int>& reads, const std::vector<int>& writes, std::function<void()> work) {
  bool ready = true;
  for (int value : reads) {
    start_download(value);
    ready &= slots_[value].state == State::on_host;
  }
  if (ready) return work();
  for (int value : writes) slots_[value].state = State::promised;
  waiting_.push_back(std::move(work));
}

void* Run::upload(const Argument& argument, const Node& node, std::vector<Tensor>& inputs) {
  void* unshared = nullptr;
  Slot* source = argument.kind == Argument::derived ? nullptr : &slot(node.inputs[argument.sources[0]]);
  void*& device = !source ? unshared : argument.kind == Argument::verbatim ? source->device : source->device_int8;
  if (device) return device;

  for (int input : argument.sources) {
    if (input >= 0) inputs[input] = fetch(node.inputs[input]);
  }
  if (argument.kind == Argument::verbatim && source->pinned) {
    return device = lane_.upload(source->tensor.data, argument.bytes());
  }
  void* staged = lane_.pinned_memory(argument.bytes());
  if (argument.kind == Argument::verbatim) {
    std::memcpy(staged, source->tensor.data, argument.bytes());
  } else {
    argument.fill({inputs.data(), inputs.size()}, staged);
  }
  return device = lane_.upload(staged, argument.bytes());
}

void Run::finish() {
  lane_.synchronize();
  for (Slot& slot : slots_) {
    if (slot.state == State::downloading) slot.state = State::on_host;
  }
  for (const auto& work : std::exchange(waiting_, {})) work();
}

}  // namespace oea::ascend
