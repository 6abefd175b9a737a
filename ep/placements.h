// Where the nodes of a session on an NPU run: in its log, and for OrtAscendPlacements to list.
#pragma once

#include <mutex>
#include <set>

#include "ep/ort.h"
#include "ops/spec/chips.h"
#include "ops/spec/program.h"

namespace oea::ep {

class PlacementReport {
 public:
  struct Entry {
    std::string node;
    const char* op_type;
    Placement placement;
  };

  // A session is known by its logger, and to the host by the provider option `report`.
  static std::shared_ptr<PlacementReport> of(const OrtLogger* session, const std::string& name);
  static std::vector<Entry> entries_of(const std::string& name);

  PlacementReport(const OrtLogger* session, std::string name) : session_(session), name_(std::move(name)) {}
  void add(const Node& node, const Placement& placement, bool setback);

 private:
  const OrtLogger* session_;
  std::string name_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::set<std::string> warned_;
};

}  // namespace oea::ep
