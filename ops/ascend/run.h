// One run of a group: where each value is, and the host work that waits for the device.
#pragma once

#include <functional>

#include "ops/ascend/argument.h"
#include "ops/ascend/lane.h"
#include "ops/spec/program.h"

namespace oea::ascend {

// Device work is only queued. Host work that needs its results is put off until finish(), so a group synchronizes
// once, unless the device in turn needs something that such host work makes.
class Run {
 public:
  Run(const Group& group, Frame& frame, Threads& threads, Lane& lane);

  Lane& lane() { return lane_; }
  Threads& threads() { return threads_; }

  // A value's type and shape. Its data is valid only where the value is known to be on the host.
  const Tensor& peek(int value);
  // With its data, waiting for the device if need be.
  const Tensor& fetch(int value);
  // Memory on the host for a value that a node makes.
  void* produce_on_host(int value, Type type, const Shape& shape);
  // A value that queued work leaves on the device, in one piece or in several of equal size.
  void produce_on_device(int value, const Tensor& tensor, const std::vector<void*>& pieces);

  // Runs `work` as soon as `reads` are on the host.
  void on_host(const std::vector<int>& reads, const std::vector<int>& writes, std::function<void()> work);

  // Where the device finds an argument of a node, queueing its upload if it is not there yet.
  void* upload(const Argument& argument, const Node& node, std::vector<Tensor>& inputs);

  void finish();

 private:
  enum class State { unread, on_host, on_device, downloading, promised };
  struct Slot {
    State state = State::unread;
    Tensor tensor;
    bool pinned = false;
    void* device = nullptr;
    void* device_int8 = nullptr;
  };

  Slot& slot(int value);
  void start_download(int value);

  const Group& group_;
  Frame& frame_;
  Threads& threads_;
  Lane& lane_;
  std::vector<Slot> slots_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace oea::ascend
