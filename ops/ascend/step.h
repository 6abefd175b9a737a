// The parts of a compiled group, and what they share.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "ops/ascend/options.h"
#include "ops/ascend/run.h"
#include "ops/cpu/isa.h"
#include "ops/spec/group.h"

namespace oea::ascend {

using Form = std::variant<ProductForm, QuantForm>;

// Why a form may not be used, if it may not.
using Gate = std::function<std::optional<std::string>(const Form&)>;

struct Setting {
  Group group;  // with every value's type inferred, and with constants that last
  int npu;
  Options options;
  Gate gate;
  const cpu::Kernels& kernels;
};

class Step {
 public:
  virtual ~Step() = default;
  virtual void run(Run& run) const = 0;
};

// Neighbouring nodes on the CPU kernels; or, given `sums`, the epilogue of a product and the nodes after it.
class HostStep : public Step {
 public:
  HostStep(const Setting& setting, size_t first, size_t last, int sums = kAbsent);

  const Program& program() const;  // compiled at the first call
  void run(Run& run) const override;

 private:
  const Setting& setting_;
  size_t first_, last_;
  int sums_;
  std::vector<int> reads_, writes_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Program> program_;
};

// Tells the host where a node runs, and enforces the strict option.
void announce(const Setting& setting, const Node& node, const Placement& placement, bool setback = false);

// A node that the chip may take, and the host's nodes up to `last` that share its passes over memory.
// Each run decides anew, since phase 1 may refuse any shape.
class DeviceStep : public Step {
 public:
  DeviceStep(const Setting& setting, size_t index, size_t last);

  // Chooses from what is known before a run, and uploads the weights. False if the node can only run on the host.
  virtual bool prepare() = 0;

 protected:
  std::vector<Tensor> peek_inputs(Run& run) const;

  // The device's copy of an argument made from constants, uploaded at the first call. Null for any other.
  void* resident(int slot, const Argument& argument, Inputs inputs) const;
  Descriptor send(Run& run, int slot, const Argument& argument, std::vector<Tensor>& inputs) const;

  // Calls `launch` unless the chip has refused this form with these inputs. Gives the refusal, old or new.
  std::optional<std::string> attempt(const Form& form, Inputs inputs, const std::function<void()>& launch) const;

  // Announces a placement unless it has been announced already.
  void note(const Placement& placement, bool setback = false) const;

  const Setting& setting_;
  const Node& node_;
  const Chip chip_;
  const HostStep on_cpu_;

 private:
  struct Refused {
    Form form;
    std::vector<Shape> shapes;
    std::string reason;
  };

  mutable std::mutex mutex_;
  mutable std::map<std::tuple<int, Type, int64_t, size_t>, Buffer> residents_;
  mutable std::vector<Refused> refused_;
  mutable std::vector<Placement> noted_;
};

// `partial` is a spare value, for a result that the host has yet to finish.
std::unique_ptr<DeviceStep> product_step(const Setting& setting, size_t index, size_t last, int partial);
std::unique_ptr<DeviceStep> quantization_step(const Setting& setting, size_t index);

}  // namespace oea::ascend
