// The part of CANN's C interface that we call, declared here so that the build needs no CANN.
// `make check-cann-headers` compares the runtime's part with Huawei's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oea::acl {

using Status = int;
using Context = void*;
using Stream = void*;
struct Tensor;
struct Executor;

constexpr Status kSuccess = 0, kRepeatedInit = 100002;
constexpr size_t kVersionSize = 128;

enum DataType : int {
  kFloat = 0,
  kFloat16 = 1,
  kInt8 = 2,
  kInt32 = 3,
  kUint64 = 10,
  kBfloat16 = 27,
  kInt4 = 29,
  kHifloat8 = 34,
  kFloat8E5m2 = 35,
  kFloat8E4m3fn = 36,
  kFloat8E8m0 = 37,
  kFloat4E2m1 = 40,
};
enum Format : int { kNd = 2, kFractalNz = 29 };
enum CopyKind : int { kHostToDevice = 1, kDeviceToHost = 2 };
enum MallocPolicy : int { kHugeFirst = 0 };

// clang-format off
#define OEA_ACL_RUNTIME(X)                                                                     \
  X(aclInit, Status(const char* config))                                                       \
  X(aclGetRecentErrMsg, const char*())                                                         \
  X(aclrtGetDeviceCount, Status(uint32_t* count))                                              \
  X(aclrtGetSocName, const char*())                                                            \
  X(aclrtSetDevice, Status(int32_t device))                                                    \
  X(aclrtGetCurrentContext, Status(Context* context))                                          \
  X(aclrtSetCurrentContext, Status(Context context))                                           \
  X(aclrtCreateStream, Status(Stream* stream))                                                 \
  X(aclrtDestroyStream, Status(Stream stream))                                                 \
  X(aclrtSynchronizeStream, Status(Stream stream))                                             \
  X(aclrtMalloc, Status(void** memory, size_t size, MallocPolicy policy))                      \
  X(aclrtFree, Status(void* memory))                                                           \
  X(aclrtMallocHost, Status(void** memory, size_t size))                                       \
  X(aclrtFreeHost, Status(void* memory))                                                       \
  X(aclrtMemcpy, Status(void* to, size_t room, const void* from, size_t size, CopyKind kind))  \
  X(aclrtMemcpyAsync, Status(void* to, size_t room, const void* from, size_t size, CopyKind kind, Stream stream))

#define OEA_ACL_BASE(X)                                                                                             \
  X(aclCreateTensor, Tensor*(const int64_t* dims, uint64_t rank, DataType type, const int64_t* strides,             \
                             int64_t offset, Format format, const int64_t* storage, uint64_t storage_rank, void*))  \
  X(aclDestroyTensor, Status(const Tensor* tensor))                                                                 \
  X(aclSetAclOpExecutorRepeatable, Status(Executor* executor))                                                      \
  X(aclDestroyAclOpExecutor, Status(Executor* executor))
// clang-format on

using GetVersion = Status(char* package, char* version);

// An operator's two phases. Either is null in a release that lacks it.
template <class Prepare>
struct Operator {
  const char* name;
  Prepare* prepare = nullptr;
  Status (*launch)(void* workspace, uint64_t workspace_size, Executor* executor, Stream stream) = nullptr;
};

using In = const Tensor*;
using PrepareProduct = Status(In x1, In x2, In x1_scale, In x2_scale, In y_scale, In x1_offset, In x2_offset,
                              In y_offset, In bias, bool transpose_x1, bool transpose_x2, int64_t group_size,
                              Tensor* out, uint64_t* workspace_size, Executor** executor);
using PrepareQuantV2 = Status(In x, In smooth_scales, In group_index, int64_t dst_type, In y, In scale, In offset,
                              uint64_t* workspace_size, Executor** executor);
using PrepareQuantV3 = Status(In x, In smooth_scales, In group_index, int64_t dst_type, bool symmetric,
                              const char* quant_mode, In y, In scale, In offset, uint64_t* workspace_size,
                              Executor** executor);

template <class Function>
using Pointer = Function*;

struct Api {
#define OEA_ACL_MEMBER(name, ...) Pointer<__VA_ARGS__> name = nullptr;
  OEA_ACL_RUNTIME(OEA_ACL_MEMBER)
  OEA_ACL_BASE(OEA_ACL_MEMBER)
#undef OEA_ACL_MEMBER
  GetVersion* aclsysGetVersionStr = nullptr;  // null before CANN 8.5
  Operator<PrepareProduct> matmul{"aclnnQuantMatmulV5"}, matmul_nz{"aclnnQuantMatmulWeightNz"};
  Operator<PrepareQuantV2> quant_v2{"aclnnDynamicQuantV2"};
  Operator<PrepareQuantV3> quant_v3{"aclnnDynamicQuantV3"};
};

}  // namespace oea::acl
