#include "ops/ascend/memory.h"

#include "ops/ascend/cann.h"

namespace oea::ascend {
namespace {

constexpr size_t kAlignment = 64;  // of asynchronous copies; tensors need 32
constexpr size_t kOverrun = 32;    // a kernel may touch this much past a tensor's last 32 bytes
constexpr size_t kSmallestChunk = size_t{1} << 20, kLargestReserve = size_t{256} << 20;

}  // namespace

Buffer allocate(Space space, size_t bytes) {
  void* memory = nullptr;
  if (space == Space::pinned) {
    OEA_ACL_CALL(aclrtMallocHost, &memory, bytes);
    return {memory, cann().api.aclrtFreeHost};
  }
  OEA_ACL_CALL(aclrtMalloc, &memory, bytes, acl::kHugeFirst);
  return {memory, cann().api.aclrtFree};
}

void* Arena::take(size_t bytes) {
  const size_t piece = round_up(bytes + kOverrun, kAlignment);
  size_t capacity = 0;
  for (Chunk& chunk : chunks_) {
    capacity += chunk.size;
    if (chunk.size - chunk.used < piece) continue;
    chunk.used += piece;
    return static_cast<char*>(chunk.memory.get()) + chunk.used - piece;
  }
  // Room to spare keeps a sequence that grows by a token a run from allocating each time.
  const size_t size = std::max(piece + piece / 2, std::clamp(capacity, kSmallestChunk, kLargestReserve));
  chunks_.push_back({allocate(space_, size), size, piece});
  return chunks_.back().memory.get();
}

void Arena::reset() {
  for (Chunk& chunk : chunks_) chunk.used = 0;
}

}  // namespace oea::ascend
