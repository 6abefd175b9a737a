// The library's entry points: as a plugin execution provider, and as a custom-op library.
#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "ep/factory.h"
#include "ep/options.h"

#define OEA_EXPORT extern "C" __attribute__((visibility("default")))

namespace oea::ep {
namespace {

// Not the provider's name, under which the host may yet register the library itself.
constexpr const char* kRegistrationName = "onnxruntime_ep_ascend.custom_ops";

const OrtEpDevice* find_device(const OrtEnv* environment, const std::string& name) {
  const OrtEpDevice* const* devices;
  size_t count;
  check(api().GetEpDevices(environment, &devices, &count));
  const auto found = std::find_if(devices, devices + count, [&](const OrtEpDevice* device) {
    return std::string(api().EpDevice_EpName(device)) == kProviderName &&
           name == api().GetKeyValue(api().EpDevice_EpOptions(device), Options::kDevice);
  });
  return found == devices + count ? nullptr : *found;
}

const char* own_path() {
  Dl_info library;
  if (!dladdr(reinterpret_cast<void*>(&own_path), &library)) throw std::runtime_error("the library has no path");
  return library.dli_fname;
}

// The provider brings the schemas along, and unlike custom ops it joins neighbours and frees the original weights.
void attach_provider(OrtSessionOptions* session_options) {
  const Options options = options_of(session_options);
  if (options.given.count(Options::kAttached)) return;

  // A process has one environment, which this shares with the host. It is kept because the devices live in it.
  static OrtEnv* const environment = get<OrtEnv*>(api().CreateEnv, ORT_LOGGING_LEVEL_WARNING, kProviderName);
  static std::mutex registering;
  const std::lock_guard lock(registering);
  const std::string name = device_name(options.npu);
  if (!find_device(environment, name)) {
    check(api().RegisterExecutionProviderLibrary(environment, kRegistrationName, own_path()));
  }
  const OrtEpDevice* device = find_device(environment, name);
  if (!device) throw std::runtime_error("ONNX Runtime does not list the device " + name);
  check(api().SessionOptionsAppendExecutionProvider_V2(session_options, environment, &device, 1, nullptr, nullptr, 0));
}

}  // namespace

OEA_EXPORT OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*, OrtEpFactory** made,
                                        size_t room, size_t* count) {
  if (OrtStatus* too_old = connect(*base)) return too_old;
  return guarded([&] {
    *count = std::min(room, factories().size());
    std::copy_n(factories().begin(), *count, made);
  });
}

OEA_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }

OEA_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* session_options, const OrtApiBase* base) {
  if (OrtStatus* too_old = connect(*base)) return too_old;
  return guarded([&] { attach_provider(session_options); });
}

}  // namespace oea::ep
