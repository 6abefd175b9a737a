// The provider's options, which ONNX Runtime keeps among the session's configuration entries.
#pragma once

#include <map>
#include <optional>

#include "ep/ort.h"

namespace oea::ep {

struct Options {
  std::optional<int> npu;  // the CPU when empty
  int threads = 1;         // of the session's pool, which ONNX Runtime does not tell a plugin
  bool compile = true;     // false leaves every node to the custom-op kernel
  bool strict = false;     // refuse a node that the NPU cannot run

  std::map<std::string, std::string> given;  // all entries, by their short names

  // Each device sets this entry, so it tells whether the provider was added to the session's options.
  static constexpr const char* kAttached = "attached";
  static constexpr const char* kDevice = "device";
};

// Both refuse an unknown option or value.
Options options_of(const OrtSessionOptions* session_options);
Options options_of(const OrtKernelInfo* info);

// The value of the option `device`.
std::string device_name(std::optional<int> npu);

}  // namespace oea::ep
