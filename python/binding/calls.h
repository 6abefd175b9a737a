// A call as Python describes it: attributes in a dict, and each input as None or (type name, shape).
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "ops/spec/operator.h"

namespace oea::binding {

namespace py = pybind11;

// A NumPy type stands for its name.
Attributes attributes_from(const py::dict& attributes);
Operator operator_from(const std::string& op_type, const py::dict& attributes);

[[noreturn]] void refuse_type(const Operator& op, int slot, const std::string& type_name);

// A shape, or any of its dimensions, may be None.
Tensor tensor_from(const Operator& op, int slot, py::handle description);
std::vector<Tensor> tensors_from(const Operator& op, const py::sequence& inputs);
py::object describe(const Tensor& tensor);

}  // namespace oea::binding
