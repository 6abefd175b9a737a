#include "ep/provider.h"

#include <mutex>
#include <set>

#include "ep/graph.h"
#include "ep/kernel.h"
#include "ep/npu.h"
#include "ops/cpu/compile.h"

namespace oea::ep {
namespace {

struct CompiledGroup : OrtNodeComputeInfo {
  explicit CompiledGroup(Kernel compiled) : OrtNodeComputeInfo{}, kernel(std::move(compiled)) {
    ort_version_supported = kApiVersion;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return static_cast<CompiledGroup*>(self)->kernel.run(context);
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  Kernel kernel;
};

// A host may add the provider after RegisterCustomOps has done so, and ONNX Runtime refuses two of one name. Both read
// the same options, so the second takes another name and stays idle. A session is known by its logger.
class SessionSeat {
 public:
  explicit SessionSeat(const OrtLogger* session) : session_(session) {
    const std::lock_guard lock(seats().mutex);
    first_ = seats().taken.insert(session).second;
  }
  SessionSeat(const SessionSeat&) = delete;
  ~SessionSeat() {
    const std::lock_guard lock(seats().mutex);
    if (first_) seats().taken.erase(session_);
  }

  bool first() const { return first_; }

 private:
  struct Seats {
    std::mutex mutex;
    std::set<const OrtLogger*> taken;
  };
  static Seats& seats() {
    static Seats& seats = *new Seats;  // sessions can outlive static destructors
    return seats;
  }

  const OrtLogger* session_;
  bool first_;
};

class Provider : public OrtEp {
 public:
  Provider(const Options& options, const OrtLogger* logger)
      : OrtEp{}, options_(options), logger_(logger), seat_(logger) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEp* self) noexcept {
      return static_cast<const Provider*>(self)->seat_.first() ? kProviderName : "IdleAscendExecutionProvider";
    };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
      return guarded([&] { static_cast<Provider*>(self)->claim(graph, claims); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
                 OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
      return guarded([&] {
        for (size_t index = 0; index < count; ++index) {
          compiled[index] = static_cast<Provider*>(self)->compile(graphs[index], fused_nodes[index]);
        }
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};  // they go with the provider
  }

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
    if (!options_.compile || !seat_.first()) return;
    // Before 1.24.4, groups in different graphs get the same names, which ONNX Runtime then refuses. On the CPU the
    // custom-op kernel can run the bodies of If and Loop instead.
    if (!runtime_at_least(24, 4) && !options_.npu && get<const OrtNode*>(api().Graph_GetParentNode, graph)) return;
    OrtNodeFusionOptions fusion{};
    fusion.ort_version_supported = kApiVersion;
    fusion.drop_constant_initializers = true;
    for (const auto& group : find_groups(graph)) {
      check(ep_api().EpGraphSupportInfo_AddNodesToFuse(claims, group.data(), group.size(), &fusion));
    }
  }

  CompiledGroup* compile(const OrtGraph* graph, const OrtNode* fused_node) {
    BoundGroup bound = read_group(graph, fused_node);
    auto program = options_.npu ? compile_for_npu(bound.group, options_, logger_) : cpu::compile(bound.group);
    log(logger_, ORT_LOGGING_LEVEL_INFO,
        get<const char*>(api().Node_GetName, fused_node) + (" runs " + list_nodes(graph)));
    Kernel kernel(std::move(program), std::move(bound.positions), options_.threads);
    return groups_.emplace_back(std::make_unique<CompiledGroup>(std::move(kernel))).get();
  }

  Options options_;
  const OrtLogger* logger_;
  SessionSeat seat_;
  std::vector<std::unique_ptr<CompiledGroup>> groups_;
};

}  // namespace

OrtEp* create_provider(const Options& options, const OrtLogger* session_logger) {
  return new Provider(options, session_logger);
}

void release_provider(OrtEp* provider) { delete static_cast<Provider*>(provider); }

}  // namespace oea::ep
