// The module onnxruntime_ep_ascend._native. Its interface is documented in _native.pyi.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "python/binding/calls.h"
#include "python/binding/chips.h"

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
}

}  // namespace oea::binding
