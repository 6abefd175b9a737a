#include "ep/ort.h"

#include <cstdio>
#include <mutex>

#include "ops/spec/operator.h"

namespace oea::ep {
namespace {

const OrtApi* host_api = nullptr;
std::array<int, 3> host_release;

const char* kind_of(const std::exception& error) {
  if (dynamic_cast<const TypeRefusal*>(&error)) return "TypeError";
  if (dynamic_cast<const Refusal*>(&error)) return "ValueError";
  if (dynamic_cast<const std::bad_alloc*>(&error)) return "MemoryError";
  return "RuntimeError";
}

}  // namespace

OrtStatus* connect(const OrtApiBase& base) noexcept {
  int major = 0, minor = 0, patch = 0;
  std::sscanf(base.GetVersionString(), "%d.%d.%d", &major, &minor, &patch);
  if (major == 1 && minor < static_cast<int>(kApiVersion)) {
    char message[128];
    std::snprintf(message, sizeof message, "onnxruntime-ep-ascend needs ONNX Runtime 1.%u or later, and this is %s",
                  kApiVersion, base.GetVersionString());
    return base.GetApi(1)->CreateStatus(ORT_FAIL, message);
  }
  static std::once_flag once;
  std::call_once(once, [&] {
    host_api = base.GetApi(kApiVersion);
    host_release = {major, minor, patch};
  });
  return nullptr;
}

const OrtApi& api() { return *host_api; }
const OrtEpApi& ep_api() { return *host_api->GetEpApi(); }
bool runtime_at_least(int minor, int patch) { return host_release >= std::array{1, minor, patch}; }

void check(OrtStatus* status) {
  if (!status) return;
  const Owned<OrtStatus> owned(status, api().ReleaseStatus);
  throw std::runtime_error(api().GetErrorMessage(status));
}

bool succeeded(OrtStatus* status) {
  if (!status) return true;
  api().ReleaseStatus(status);
  return false;
}

std::string describe_current_error() {
  try {
    throw;
  } catch (const std::exception& error) {
    return std::string("[") + kDomain + " " + kind_of(error) + "] " + error.what();
  }
}

// Never ORT_EP_FAIL: Python answers that by quietly making the session again without us.
OrtStatus* status_of_current_error() noexcept {
  try {
    throw;
  } catch (const Refusal&) {
    return api().CreateStatus(ORT_INVALID_ARGUMENT, describe_current_error().c_str());
  } catch (const std::exception&) {
    return api().CreateStatus(ORT_FAIL, describe_current_error().c_str());
  } catch (...) {
    return api().CreateStatus(ORT_FAIL, "an exception of unknown type");
  }
}

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message) {
  succeeded(api().Logger_LogMessage(logger, level, message.c_str(), "onnxruntime_ep_ascend", 0, kProviderName));
}

}  // namespace oea::ep
