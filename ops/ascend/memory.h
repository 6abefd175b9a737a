// Device and pinned host memory. All of it is allocated and freed under a Binding.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "ops/ascend/acl.h"

namespace oea::ascend {

enum class Space { device, pinned };

using Buffer = std::unique_ptr<void, acl::Status (*)(void*)>;
Buffer allocate(Space space, size_t bytes);

// Hands out pieces that last until reset(). It only ever grows, so a run that it has served once allocates nothing.
class Arena {
 public:
  explicit Arena(Space space) : space_(space) {}
  void* take(size_t bytes);
  void reset();

 private:
  struct Chunk {
    Buffer memory;
    size_t size, used;
  };

  Space space_;
  std::vector<Chunk> chunks_;
};

}  // namespace oea::ascend
