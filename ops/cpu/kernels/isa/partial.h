// Partial loads and stores for instruction sets without byte masks.
#pragma once

#include "ops/cpu/kernels/types.h"

namespace oea::cpu {
namespace {

template <class Vector>
OEA_INLINE Vector load_part(const void* from, int64_t bytes) {
  Vector x = {};
  std::memcpy(&x, from, bytes);
  return x;
}

template <class Vector>
OEA_INLINE void store_part(void* to, Vector x, int64_t bytes) {
  std::memcpy(to, &x, bytes);
}

}  // namespace
}  // namespace oea::cpu
