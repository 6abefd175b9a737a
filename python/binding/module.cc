// The module onnxruntime_ep_ascend._native. Its interface is documented in _native.pyi.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ops/spec/formats.h"
#include "python/binding/calls.h"
#include "python/binding/chips.h"
#include "python/binding/devices.h"
#include "python/binding/execution.h"

namespace oea::binding {
namespace {

py::tuple resolve_call(const std::string& op_type, const py::dict& attributes, const py::sequence& inputs) {
  const Operator op = operator_from(op_type, attributes);
  const std::vector<Tensor> tensors = tensors_from(op, inputs);
  const Inputs view(tensors.data(), tensors.size());
  py::list outputs;
  for (const Tensor& output : infer_outputs(op, view)) {
    if (output) outputs.append(describe(output));
  }
  const auto* product = std::get_if<QuantMatmul>(&op);
  return py::make_tuple(product ? name_of(resolve(*product, view).mode) : "", outputs);
}

py::tuple describe_node(const std::string& op_type, const py::dict& attributes) {
  const Attributes checked = attributes_from(attributes);
  const Operator op = parse_operator(op_type, checked);
  std::vector<std::string> names;
  for (int slot = 0; slot < named_input_count(op); ++slot) names.push_back(input_name(op, slot));
  return py::make_tuple(checked, names);
}

std::vector<float> hifloat8_values() { return {code_values(Type::hifloat8), code_values(Type::hifloat8) + 256}; }

// pybind11 already turns any other Refusal into a ValueError.
void translate_type_refusal(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const TypeRefusal& refusal) {
    py::set_error(PyExc_TypeError, refusal.what());
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  using namespace py::literals;
  py::register_local_exception_translator(translate_type_refusal);
  module.attr("DOMAIN") = kDomain;
  module.attr("DOMAIN_VERSION") = kDomainVersion;
  module.def("resolve", resolve_call, "op_type"_a, "attributes"_a, "inputs"_a);
  bind_chips(module);
  bind_devices(module);
  module.def("describe_node", describe_node, "op_type"_a, "attributes"_a);
  module.def("hifloat8_values", hifloat8_values);
  bind_execution(module);
}

}  // namespace oea::binding
