#include "ops/ascend/context.h"

#include <atomic>

#include "ops/ascend/cann.h"

namespace oea::ascend {
namespace {

// Each NPU's default context, once opened. We never reset a device, because other libraries may share it.
std::atomic<acl::Context>& default_context(int npu) {
  static auto* contexts = new std::atomic<acl::Context>[cann().npu_count]();
  return contexts[npu];
}

}  // namespace

Binding::Binding(int npu) { bind(npu); }

Binding::Binding(int npu, std::nothrow_t) noexcept {
  try {
    bind(npu);
  } catch (const std::exception&) {
    // The runtime is gone, as it is once torch_npu has finalized it at exit, and it took our resources with it.
  }
}

Binding::~Binding() {
  if (previous_) cann().api.aclrtSetCurrentContext(previous_);
}

void Binding::bind(int npu) {
  acl::Context current = nullptr, wanted = default_context(npu);
  if (cann().api.aclrtGetCurrentContext(&current) != acl::kSuccess) {
    current = nullptr;
    cann().api.aclGetRecentErrMsg();  // a thread without a context is no error, so drop the message
  }
  if (!wanted) {
    OEA_ACL_CALL(aclrtSetDevice, npu);
    OEA_ACL_CALL(aclrtGetCurrentContext, &wanted);
    default_context(npu) = wanted;
  } else if (current != wanted) {
    OEA_ACL_CALL(aclrtSetCurrentContext, wanted);
  }
  if (current != wanted) previous_ = current;
}

}  // namespace oea::ascend
