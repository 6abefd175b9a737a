#include "ep/options.h"

#include <sched.h>

#include <charconv>
#include <string_view>

#include "ep/npu.h"

namespace oea::ep {
namespace {

constexpr std::string_view kPrefix = "ep.ascendexecutionprovider.";
constexpr int kMaxThreads = 4096;

[[noreturn]] void refuse(const std::string& key, const std::string& value, const std::string& expected) {
  throw Refusal("provider option " + key + " is '" + value + "'; it must be " + expected);
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

int parse_threads(const std::string& key, const std::string& value) {
  int threads = -1;
  const char* end = value.data() + value.size();
  if (std::from_chars(value.data(), end, threads).ptr != end || threads < 0 || threads > kMaxThreads) {
    refuse(key, value, "0 to " + std::to_string(kMaxThreads));
  }
  return threads ? threads : usable_cores();
}

bool parse_flag(const std::string& key, const std::string& value) {
  if (value != "0" && value != "1") refuse(key, value, "0 or 1");
  return value == "1";
}

std::optional<int> parse_device(const std::string& value) {
  const NpuSurvey& survey = survey_npus();
  if (value == "cpu" || (value == "auto" && survey.npus.empty())) return std::nullopt;
  std::string choices = "auto, cpu";
  for (const NpuDevice& npu : survey.npus) {
    if (value == "auto" || value == "npu" || value == device_name(npu.index)) return npu.index;
    choices += ", " + device_name(npu.index);
  }
  refuse(Options::kDevice, value, "one of " + choices + (survey.npus.empty() ? " (" + survey.why_none + ")" : ""));
}

Options parse(OrtKeyValuePairs* entries) {
  const Owned<OrtKeyValuePairs> owned(entries, api().ReleaseKeyValuePairs);
  const char* const* keys;
  const char* const* values;
  size_t count;
  api().GetKeyValuePairs(entries, &keys, &values, &count);

  Options options;
  options.npu = parse_device("auto");
  options.threads = usable_cores();
  for (size_t entry = 0; entry < count; ++entry) {
    if (std::string_view(keys[entry]).substr(0, kPrefix.size()) != kPrefix) continue;
    const std::string key = keys[entry] + kPrefix.size(), value = values[entry];
    options.given[key] = value;
    if (key == Options::kDevice) {
      options.npu = parse_device(value);
    } else if (key == "threads") {
      options.threads = parse_threads(key, value);
    } else if (key == "compile") {
      options.compile = parse_flag(key, value);
    } else if (key == "strict") {
      options.strict = parse_flag(key, value);
    } else if (key != Options::kAttached && key != "report") {
      throw Refusal("there is no provider option " + key + "; there are device, threads, strict, report and compile");
    }
  }
  return options;
}

}  // namespace

Options options_of(const OrtSessionOptions* session_options) {
  return parse(get<OrtKeyValuePairs*>(api().GetSessionOptionsConfigEntries, session_options));
}

Options options_of(const OrtKernelInfo* info) {
  return parse(get<OrtKeyValuePairs*>(api().KernelInfo_GetConfigEntries, info));
}

std::string device_name(std::optional<int> npu) { return npu ? "npu:" + std::to_string(*npu) : "cpu"; }

}  // namespace oea::ep
