// A stream with the memory that work on it needs. One run has a lane to itself.
#pragma once

#include <mutex>

#include "ops/ascend/cann.h"
#include "ops/ascend/memory.h"

namespace oea::ascend {

// Phase 1 does not take this call. Nothing was launched, and the lane is as good as before.
struct ChipRefusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Lane {
 public:
  Lane();
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  void* device_memory(size_t bytes) { return device_.take(bytes); }
  void* pinned_memory(size_t bytes) { return pinned_.take(bytes); }

  // These only queue the copy. Each returns the memory that will receive it.
  void* upload(const void* pinned, size_t bytes);
  void* download(const void* device, size_t bytes);

  template <class Prepare, class... Arguments>
  void launch(const acl::Operator<Prepare>& op, Arguments... arguments) {
    if (!op.prepare || !op.launch) throw ChipRefusal(std::string("this release of CANN has no ") + op.name);
    uint64_t workspace_size = 0;
    acl::Executor* executor = nullptr;
    check_phase_1(op.name, op.prepare(arguments..., &workspace_size, &executor));
    void* workspace = workspace_for(executor, workspace_size);
    busy_ = true;
    check(op.name, op.launch(workspace, workspace_size, executor, stream_));
  }

  void synchronize();  // costs nothing when no work is queued
  void reset();        // waits, then takes all memory back

 private:
  static void check_phase_1(const char* name, acl::Status status);
  void* workspace_for(acl::Executor* executor, uint64_t bytes);
  void* copy(void* to, const void* from, size_t bytes, acl::CopyKind kind);

  Arena device_{Space::device}, workspace_{Space::device}, pinned_{Space::pinned};
  acl::Stream stream_ = nullptr;
  bool busy_ = false;
};

// The idle lanes of one NPU, shared by all its programs and freed with the last of them.
class LanePool {
 public:
  static std::shared_ptr<LanePool> of(int npu);
  explicit LanePool(int npu) : npu_(npu) {}
  ~LanePool();

  std::unique_ptr<Lane> take();
  void give_back(std::unique_ptr<Lane> lane);

 private:
  int npu_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace oea::ascend
