#include "ep/factory.h"

#include "ep/npu.h"
#include "ep/provider.h"
#include "ep/schemas.h"

namespace oea::ep {
namespace {

constexpr size_t kDevicesPerFactory = 8;  // ONNX Runtime's limit
constexpr uint32_t kHuaweiPciId = 0x19e5;

Owned<OrtKeyValuePairs> pairs_of(const std::map<std::string, std::string>& entries) {
  OrtKeyValuePairs* pairs = nullptr;
  api().CreateKeyValuePairs(&pairs);
  for (const auto& [key, value] : entries) api().AddKeyValuePair(pairs, key.c_str(), value.c_str());
  return {pairs, api().ReleaseKeyValuePairs};
}

struct Device {
  std::optional<int> npu;
  std::map<std::string, std::string> metadata;
  const OrtHardwareDevice* hardware = nullptr;  // ONNX Runtime finds the CPU itself, but no Ascend NPU
};

std::vector<Device> all_devices() {
  const NpuSurvey& survey = survey_npus();
  std::vector<Device> devices(1);
  if (survey.npus.empty()) devices[0].metadata["no_npu"] = survey.why_none;
  for (const NpuDevice& npu : survey.npus) {
    const auto* hardware =
        get<OrtHardwareDevice*>(ep_api().CreateHardwareDevice, OrtHardwareDeviceType_NPU, kHuaweiPciId,
                                static_cast<uint32_t>(npu.index), "Huawei", pairs_of(npu.metadata).get());
    devices.push_back({npu.index, npu.metadata, hardware});
  }
  return devices;
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(std::vector<Device> devices) : OrtEpFactory{}, devices_(std::move(devices)) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "onnxruntime-ep-ascend"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return OEA_VERSION; };

    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                             OrtEpDevice** offered, size_t room, size_t* count) noexcept {
      return guarded([&] { *count = static_cast<Factory*>(self)->offer({found, found + found_count}, offered, room); });
    };
    // Each device names itself in its default options, so the options say all that the device arguments do.
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* session_options, const OrtLogger* logger, OrtEp** provider) noexcept {
      return guarded([&] { *provider = create_provider(options_of(session_options), logger); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release_provider(provider); };

    GetNumCustomOpDomains = [](OrtEpFactory*, size_t* count) noexcept { return guarded([&] { *count = 1; }); };
    GetCustomOpDomains = [](OrtEpFactory*, OrtCustomOpDomain** domains, size_t) noexcept {
      return guarded([&] { domains[0] = operator_domain(); });
    };

    // Every device takes tensors in the host's memory, so ONNX Runtime adds no copies.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*, OrtAllocator** made) noexcept {
      return guarded([&] { *made = nullptr; });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept {
      return guarded([&] { *made = nullptr; });
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

 private:
  size_t offer(const std::vector<const OrtHardwareDevice*>& found, OrtEpDevice** offered, size_t room) {
    const auto cpu = std::find_if(found.begin(), found.end(), [](const OrtHardwareDevice* hardware) {
      return api().HardwareDevice_Type(hardware) == OrtHardwareDeviceType_CPU;
    });
    size_t count = 0;
    for (Device device : devices_) {
      if (!device.npu && cpu != found.end()) device.hardware = *cpu;
      if (!device.hardware || count == room) continue;
      const auto defaults = pairs_of({{Options::kDevice, device_name(device.npu)}, {Options::kAttached, "1"}});
      offered[count++] = get<OrtEpDevice*>(ep_api().CreateEpDevice, this, device.hardware,
                                           pairs_of(device.metadata).get(), defaults.get());
    }
    return count;
  }

  std::vector<Device> devices_;
};

std::vector<OrtEpFactory*> make_factories() {
  const std::vector<Device> devices = all_devices();
  std::vector<OrtEpFactory*> made;
  for (size_t first = 0; first < devices.size(); first += kDevicesPerFactory) {
    const size_t last = std::min(first + kDevicesPerFactory, devices.size());
    made.push_back(new Factory({devices.data() + first, devices.data() + last}));
  }
  return made;
}

}  // namespace

const std::vector<OrtEpFactory*>& factories() {
  static const auto& all = *new auto(make_factories());
  return all;
}

}  // namespace oea::ep
