#include "ep/placements.h"

#include "ops/spec/checks.h"

namespace oea::ep {
namespace {

struct Reports {
  std::mutex mutex;
  std::vector<std::weak_ptr<PlacementReport>> all;
};

Reports& reports() {
  static Reports& reports = *new Reports;  // sessions can outlive static destructors
  return reports;
}

}  // namespace

std::shared_ptr<PlacementReport> PlacementReport::of(const OrtLogger* session, const std::string& name) {
  const std::lock_guard lock(reports().mutex);
  auto& all = reports().all;
  all.erase(std::remove_if(all.begin(), all.end(), [](const auto& report) { return report.expired(); }), all.end());
  for (const auto& known : all) {
    if (const auto report = known.lock(); report && report->session_ == session) return report;
  }
  const auto report = std::make_shared<PlacementReport>(session, name);
  all.push_back(report);
  return report;
}

std::vector<PlacementReport::Entry> PlacementReport::entries_of(const std::string& name) {
  const std::lock_guard lock(reports().mutex);
  std::vector<Entry> entries;
  for (const auto& known : reports().all) {
    const auto report = known.lock();
    if (!report || report->name_ != name) continue;
    const std::lock_guard reading(report->mutex_);
    entries.insert(entries.end(), report->entries_.begin(), report->entries_.end());
  }
  return entries;
}

void PlacementReport::add(const Node& node, const Placement& placement, bool setback) {
  const std::lock_guard lock(mutex_);
  entries_.push_back({node.name, op_type_of(node.op), placement});
  // A model repeats its layers, and one warning for each reason is enough.
  const bool warn = setback && warned_.insert(placement.reason).second;
  log(session_, warn ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
      "node " + message_part(Quoted{node.name}) + " runs on the " +
          (placement.route == Route::cpu ? "CPU" : "NPU as " + placement.mode) +
          (placement.reason.empty() ? "" : ": " + placement.reason));
}

using PlacementVisitor = void(void* context, const char* node, const char* op_type, const char* route, const char* mode,
                              const char* reason, int fallback);

// Calls `visit` for each placement so far in the sessions whose provider option `report` is `name`.
extern "C" __attribute__((visibility("default"))) void OrtAscendPlacements(const char* name, PlacementVisitor* visit,
                                                                           void* context) {
  for (const auto& [node, op_type, placement] : PlacementReport::entries_of(name)) {
    visit(context, node.c_str(), op_type, name_of(placement.route), placement.mode.c_str(), placement.reason.c_str(),
          placement.fallback);
  }
}

}  // namespace oea::ep
