// Finds and loads CANN at run time, and turns its status codes into errors.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "ops/ascend/acl.h"
#include "ops/spec/chips.h"

namespace oea::ascend {

// A CANN call failed. The message holds CANN's own.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Cann {
  acl::Api api;
  int npu_count = 0;     // of those that can run our operators
  std::string why_none;  // what was looked for, and what went wrong
  std::string soc_name, version, library;
  Chip chip = Chip::a2;
};

// Loaded at the first call and never unloaded or finalized, since torch_npu may share it. A missing CANN is no error.
const Cann& cann();

// The call, its status and CANN's message for this thread, on one line.
std::string describe_failure(const std::string& call, acl::Status status);

inline void check(const char* call, acl::Status status) {
  if (status != acl::kSuccess) throw DeviceError(describe_failure(call, status));
}

#define OEA_ACL_CALL(name, ...) ::oea::ascend::check(#name, ::oea::ascend::cann().api.name(__VA_ARGS__))

}  // namespace oea::ascend
