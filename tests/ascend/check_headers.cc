// Compiles only if ops/ascend/acl.h agrees with Huawei's headers: `make check-cann-headers`.
#include <acl/acl.h>

#include <type_traits>

#include "ops/ascend/acl.h"

namespace oea::acl {

// Our type for one of theirs. Only the enumerations differ.
template <class Type>
struct Ours {
  using type = Type;
};
template <>
struct Ours<aclrtMemcpyKind> {
  using type = CopyKind;
};
template <>
struct Ours<aclrtMemMallocPolicy> {
  using type = MallocPolicy;
};
template <class Result, class... Parameters>
struct Ours<Result(Parameters...)> {
  using type = Result(typename Ours<Parameters>::type...);
};

#define SAME_PROTOTYPE(name, ...) static_assert(std::is_same_v<Ours<decltype(name)>::type, __VA_ARGS__>, #name);
OEA_ACL_RUNTIME(SAME_PROTOTYPE)
SAME_PROTOTYPE(aclsysGetVersionStr, GetVersion)

#define SAME_VALUE(theirs, name) \
  static_assert(static_cast<int>(theirs) == name && sizeof(theirs) == sizeof(name), #theirs)
SAME_VALUE(ACL_SUCCESS, kSuccess);
SAME_VALUE(ACL_ERROR_REPEAT_INITIALIZE, kRepeatedInit);
SAME_VALUE(ACL_FLOAT, kFloat);
SAME_VALUE(ACL_FLOAT16, kFloat16);
SAME_VALUE(ACL_INT8, kInt8);
SAME_VALUE(ACL_INT32, kInt32);
SAME_VALUE(ACL_UINT64, kUint64);
SAME_VALUE(ACL_BF16, kBfloat16);
SAME_VALUE(ACL_INT4, kInt4);
SAME_VALUE(ACL_HIFLOAT8, kHifloat8);
SAME_VALUE(ACL_FLOAT8_E5M2, kFloat8E5m2);
SAME_VALUE(ACL_FLOAT8_E4M3FN, kFloat8E4m3fn);
SAME_VALUE(ACL_FLOAT8_E8M0, kFloat8E8m0);
SAME_VALUE(ACL_FLOAT4_E2M1, kFloat4E2m1);
SAME_VALUE(ACL_FORMAT_ND, kNd);
SAME_VALUE(ACL_FORMAT_FRACTAL_NZ, kFractalNz);
SAME_VALUE(ACL_MEMCPY_HOST_TO_DEVICE, kHostToDevice);
SAME_VALUE(ACL_MEMCPY_DEVICE_TO_HOST, kDeviceToHost);
SAME_VALUE(ACL_MEM_MALLOC_HUGE_FIRST, kHugeFirst);
static_assert(ACL_PKG_VERSION_MAX_SIZE == kVersionSize);

}  // namespace oea::acl
