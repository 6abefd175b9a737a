// CANN's current context belongs to the thread, so every entry from the host binds it.
#pragma once

#include <new>

#include "ops/ascend/acl.h"

namespace oea::ascend {

// Binds this thread to an NPU's default context for a scope, then gives back the one it had, which may be torch_npu's.
class Binding {
 public:
  explicit Binding(int npu);
  Binding(int npu, std::nothrow_t) noexcept;  // for destructors
  ~Binding();
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;

 private:
  void bind(int npu);

  acl::Context previous_ = nullptr;  // null if there is nothing to give back
};

}  // namespace oea::ascend
