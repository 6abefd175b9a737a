#include "python/binding/chips.h"

#include "ops/spec/checks.h"
#include "ops/spec/chips.h"
#include "python/binding/calls.h"

namespace oea::binding {
namespace {

py::tuple place_call(const std::string& target, const std::string& op_type, const py::dict& attributes,
                     const py::sequence& inputs) {
  const std::optional<Chip> chip = chip_named(target);
  if (!chip) refuse("the target is ", Quoted{target}, "; expected a2, a3, 950, 310p or the SoC name of one of them");
  const Operator op = operator_from(op_type, attributes);
  const std::vector<Tensor> tensors = tensors_from(op, inputs);
  const Placement placement = place(*chip, op, {tensors.data(), tensors.size()});
  return py::make_tuple(name_of(placement.route), placement.mode, placement.reason, placement.fallback);
}

}  // namespace

void bind_chips(py::module_& module) { module.def("place", place_call); }

}  // namespace oea::binding
