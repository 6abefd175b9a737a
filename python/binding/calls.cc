#include "python/binding/calls.h"

#include <pybind11/numpy.h>

#include "ops/spec/checks.h"

namespace oea::binding {
namespace {

int64_t integer_from(py::handle value, std::string_view name) {
  const auto index = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()));
  if (!index) throw py::error_already_set();
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow) refuse(Quoted{name}, " is too large; expected a 64-bit integer");
  return integer;
}

Attribute attribute_from(const std::string& name, py::handle value) {
  if (py::isinstance<py::str>(value) || py::isinstance<py::bytes>(value)) return value.cast<std::string>();
  if (PyIndex_Check(value.ptr())) return integer_from(value, name);
  if (PyFloat_Check(value.ptr())) return value.cast<float>();
  if (PyType_Check(value.ptr()) || py::isinstance<py::dtype>(value)) {
    return py::str(py::dtype::from_args(py::reinterpret_borrow<py::object>(value)).attr("name"));
  }
  if (py::isinstance(value, py::dtype::of<bool>().attr("type"))) return int64_t{value.cast<bool>()};
  if (py::hasattr(value, "__float__")) return value.cast<float>();
  refuse<TypeRefusal>("attribute ", Quoted{name}, " is of type ", Quoted{Py_TYPE(value.ptr())->tp_name},
                      "; expected an integer, a float or a string");
}

Shape shape_from(py::handle dims) {
  if (dims.is_none()) return Shape::unranked();
  Shape shape;
  for (py::handle dim : dims) shape.push_back(dim.is_none() ? kUnknown : integer_from(dim, "shape"));
  return shape;
}

}  // namespace

Attributes attributes_from(const py::dict& attributes) {
  Attributes converted;
  for (const auto& [key, value] : attributes) {
    const std::string name = py::str(key);
    converted.emplace(name, attribute_from(name, value));
  }
  return converted;
}

Operator operator_from(const std::string& op_type, const py::dict& attributes) {
  return parse_operator(op_type, attributes_from(attributes));
}

void refuse_type(const Operator& op, int slot, const std::string& type_name) {
  refuse<TypeRefusal>(input_name(op, slot), " is ", Quoted{type_name}, ", a type that ", op_type_of(op),
                      " does not take");
}

Tensor tensor_from(const Operator& op, int slot, py::handle description) {
  if (description.is_none()) return {};
  const std::string type_name = py::str(description[py::int_(0)]);
  const Type type = type_named(type_name);
  if (type == Type::none) refuse_type(op, slot, type_name);
  return {type, shape_from(description[py::int_(1)])};
}

std::vector<Tensor> tensors_from(const Operator& op, const py::sequence& inputs) {
  std::vector<Tensor> tensors;
  for (size_t slot = 0; slot < inputs.size(); ++slot)
    tensors.push_back(tensor_from(op, slot, py::object(inputs[slot])));
  return tensors;
}

py::object describe(const Tensor& tensor) {
  if (!tensor) return py::none();
  if (!tensor.shape.ranked()) return py::make_tuple(name_of(tensor.type), py::none());
  py::list dims;
  for (int64_t dim : tensor.shape) dim == kUnknown ? dims.append(py::none()) : dims.append(dim);
  return py::make_tuple(name_of(tensor.type), py::tuple(dims));
}

}  // namespace oea::binding
