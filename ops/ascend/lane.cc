#include "ops/ascend/lane.h"

#include <map>

#include "ops/ascend/context.h"

namespace oea::ascend {

Lane::Lane() { OEA_ACL_CALL(aclrtCreateStream, &stream_); }

Lane::~Lane() {
  if (busy_) cann().api.aclrtSynchronizeStream(stream_);  // freeing does not wait
  cann().api.aclrtDestroyStream(stream_);
}

void* Lane::copy(void* to, const void* from, size_t bytes, acl::CopyKind kind) {
  busy_ = true;
  OEA_ACL_CALL(aclrtMemcpyAsync, to, bytes, from, bytes, kind, stream_);
  return to;
}

void* Lane::upload(const void* pinned, size_t bytes) {
  return copy(device_memory(bytes), pinned, bytes, acl::kHostToDevice);
}

void* Lane::download(const void* device, size_t bytes) {
  return copy(pinned_memory(bytes), device, bytes, acl::kDeviceToHost);
}

void Lane::synchronize() {
  if (!busy_) return;
  OEA_ACL_CALL(aclrtSynchronizeStream, stream_);
  busy_ = false;
}

void Lane::reset() {
  synchronize();
  device_.reset();
  pinned_.reset();
}

void Lane::check_phase_1(const char* name, acl::Status status) {
  if (status == acl::kSuccess) return;
  const std::string failure = describe_failure(std::string(name) + "GetWorkspaceSize", status);
  // 161xxx is about the arguments and 561xxx about shapes, tiling or a missing kernel. The rest are runtime faults.
  const int family = status / 1000;
  if (family == 161 || family == 561) throw ChipRefusal(failure);
  throw DeviceError(failure);
}

void* Lane::workspace_for(acl::Executor* executor, uint64_t bytes) {
  if (bytes == 0) return nullptr;
  workspace_.reset();  // a stream runs one operator at a time, so they share it
  try {
    return workspace_.take(bytes);
  } catch (...) {
    // Phase 2 would have freed the executor. Only a repeatable one may be freed by hand.
    cann().api.aclSetAclOpExecutorRepeatable(executor);
    cann().api.aclDestroyAclOpExecutor(executor);
    throw;
  }
}

std::shared_ptr<LanePool> LanePool::of(int npu) {
  static std::mutex mutex;
  static auto* pools = new std::map<int, std::weak_ptr<LanePool>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<LanePool> pool = (*pools)[npu].lock();
  if (!pool) (*pools)[npu] = pool = std::make_shared<LanePool>(npu);
  return pool;
}

LanePool::~LanePool() {
  if (idle_.empty()) return;
  const Binding binding(npu_, std::nothrow);
  idle_.clear();
}

std::unique_ptr<Lane> LanePool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<Lane>();
  }
  std::unique_ptr<Lane> lane = std::move(idle_.back());
  idle_.pop_back();
  return lane;
}

void LanePool::give_back(std::unique_ptr<Lane> lane) {
  lane->reset();
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(lane));
}

}  // namespace oea::ascend
