#include "ops/ascend/cann.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

namespace oea::ascend {
namespace {

std::string describe(const acl::Api& api, const std::string& call, acl::Status status) {
  std::string text = call + (status == acl::kSuccess ? " failed" : " returned " + std::to_string(status));
  const char* message = api.aclGetRecentErrMsg();
  std::istringstream words(message ? message : "");
  const char* separator = ": ";
  for (std::string word; words >> word; separator = " ") text += separator + word;
  return text;
}

// Where CANN's libraries may be. The empty folder leaves the search to the dynamic loader.
std::vector<std::string> folders() {
  std::vector<std::string> list{"/usr/local/Ascend/cann/lib64/", "/usr/local/Ascend/ascend-toolkit/latest/lib64/", ""};
  if (const char* home = std::getenv("ASCEND_HOME_PATH"); home && *home) {
    list.insert(list.begin(), std::string(home) + "/lib64/");
  }
  return list;
}

class Loader {
 public:
  explicit Loader(Cann& cann) : cann_(cann), api_(cann.api) {}

  void load() {
    load_runtime();
    const int count = count_devices();
    load_operators();
    cann_.npu_count = count;
  }

 private:
  // The first of these libraries that loads from the current folder. One that is there but broken is remembered.
  void* open(std::initializer_list<const char*> names, int flags = RTLD_LOCAL) {
    for (const char* name : names) {
      opened_ = folder_ + name;
      if (void* library = dlopen(opened_.c_str(), RTLD_LAZY | flags)) return library;
      const char* error = dlerror();
      const std::string absent = opened_ + ": cannot open shared object file";
      if (error && std::strncmp(error, absent.c_str(), absent.size()) != 0) broken_ += "; " + opened_ + ": " + error;
    }
    return nullptr;
  }

  template <class Function>
  static void find(void* library, const std::string& name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name.c_str()));
  }

  template <class Function>
  void require(void* library, const char* name, Function*& function) {
    find(library, name, function);
    if (!function) throw DeviceError(opened_ + " has no " + name);
  }

  template <class Prepare>
  static void find(void* library, acl::Operator<Prepare>& op) {
    find(library, std::string(op.name) + "GetWorkspaceSize", op.prepare);
    find(library, op.name, op.launch);
  }

#define OEA_ACL_REQUIRE(name, ...) require(library, #name, api_.name);

  void load_runtime() {
    std::string searched;
    for (const std::string& folder : folders()) {
      folder_ = folder;
      searched += folder.empty() ? "the library path" : folder + ", ";
      if (void* library = open({"libacl_rt.so", "libascendcl.so"})) {
        cann_.library = opened_;
        OEA_ACL_RUNTIME(OEA_ACL_REQUIRE)
        find(library, "aclsysGetVersionStr", api_.aclsysGetVersionStr);
        return;
      }
    }
    throw DeviceError("CANN was not found: looked for libacl_rt.so and libascendcl.so in " + searched + broken_ +
                      ". Source CANN's set_env.sh, which sets ASCEND_HOME_PATH and the library path");
  }

  void load_operators() {
    broken_.clear();
    void* library = open({"libnnopbase.so"});
    if (!library) throw DeviceError("libnnopbase.so does not load from beside " + cann_.library + broken_);
    OEA_ACL_BASE(OEA_ACL_REQUIRE)

    // The split libraries must not meet libopapi.so in one process, so whichever is already loaded wins.
    library = open({"libopapi_nn.so", "libopapi.so"}, RTLD_NOLOAD);
    broken_.clear();
    if (!library) {
      open({"libopapi_math.so"}, RTLD_GLOBAL);  // libopapi_nn.so uses it without saying so
      library = open({"libopapi_nn.so", "libopapi.so", "libaclnn_ops_infer.so"});
    }
    if (!library) {
      throw DeviceError("CANN's operator package is missing: looked for libopapi_nn.so, libopapi.so and " +
                        ("libaclnn_ops_infer.so beside " + cann_.library) + broken_);
    }
    find(library, api_.matmul);
    find(library, api_.matmul_nz);
    find(library, api_.quant_v2);
    find(library, api_.quant_v3);
  }

#undef OEA_ACL_REQUIRE

  int count_devices() {
    const auto fail = [&](const char* call, acl::Status status) {
      throw DeviceError(cann_.library + " finds no NPU: " + describe(api_, call, status));
    };
    const acl::Status started = api_.aclInit(nullptr);
    if (started != acl::kSuccess && started != acl::kRepeatedInit) fail("aclInit", started);
    uint32_t count = 0;
    const acl::Status counted = api_.aclrtGetDeviceCount(&count);
    if (counted != acl::kSuccess || count == 0) fail("aclrtGetDeviceCount", counted);
    const char* soc_name = api_.aclrtGetSocName();  // of device 0; a machine's NPUs are all of one kind
    if (!soc_name) fail("aclrtGetSocName", acl::kSuccess);
    cann_.soc_name = soc_name;
    const std::optional<Chip> chip = chip_named(cann_.soc_name);
    if (!chip)
      throw DeviceError("the NPU is an " + cann_.soc_name + ", but only A2, A3, 950 and 310P chips are supported");
    cann_.chip = *chip;
    cann_.version = version();
    api_.aclGetRecentErrMsg();  // or a failure that we forgave would be quoted with the next one
    return static_cast<int>(count);
  }

  std::string version() const {
    char package[] = "runtime", text[acl::kVersionSize + 1] = {};
    return api_.aclsysGetVersionStr && api_.aclsysGetVersionStr(package, text) == acl::kSuccess ? text : "unknown";
  }

  Cann& cann_;
  acl::Api& api_;
  std::string folder_, opened_, broken_;
};

}  // namespace

const Cann& cann() {
  static const Cann* loaded = [] {
    auto* cann = new Cann;  // sessions may outlive static destructors
    try {
      Loader(*cann).load();
    } catch (const DeviceError& error) {
      cann->why_none = error.what();
    }
    return cann;
  }();
  return *loaded;
}

std::string describe_failure(const std::string& call, acl::Status status) { return describe(cann().api, call, status); }

}  // namespace oea::ascend
