#include "python/binding/arrays.h"

#include <pybind11/gil_safe_call_once.h>

#include "ops/spec/checks.h"

namespace oea::binding {
namespace {

struct NumpyType {
  Type type;
  py::dtype dtype;
  int number;
};

// Looking a type up by name would cost more than a small product does.
const std::vector<NumpyType>& numpy_types() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<std::vector<NumpyType>> types;
  const auto list = [] {
    py::module_::import("ml_dtypes");
    std::vector<NumpyType> rows;
    for (int index = static_cast<int>(Type::boolean); index <= static_cast<int>(Type::uint32); ++index) {
      const Type type = static_cast<Type>(index);
      if (type == Type::hifloat8) continue;  // carried as uint8
      const py::dtype dtype(name_of(type));
      rows.push_back({type, dtype, dtype.normalized_num()});
    }
    return rows;
  };
  return types.call_once_and_store_result(list).get_stored();
}

const py::dtype& dtype_of(Type type) {
  const auto& rows = numpy_types();
  return std::find_if(rows.begin(), rows.end(), [&](const NumpyType& row) { return row.type == type; })->dtype;
}

Type type_of(const py::dtype& dtype) {
  const int number = dtype.normalized_num();
  for (const NumpyType& row : numpy_types()) {
    if (row.number == number) return row.type;
  }
  return Type::none;
}

}  // namespace

py::array array_from(py::handle value) {
  py::array array = py::reinterpret_borrow<py::object>(value);
  if (py::isinstance<py::array>(value) || py::hasattr(value, "dtype")) return array;
  const Type type = type_of(array.dtype());
  if (type == Type::float64) return array.attr("astype")(dtype_of(Type::float32));
  if (type != Type::int64) return array;
  const py::array narrow = array.attr("astype")(dtype_of(Type::int32));
  return py::module_::import("numpy").attr("array_equal")(array, narrow).cast<bool>() ? narrow : array;
}

InputArray::InputArray(const Operator& op, int slot, py::handle value) {
  if (value.is_none()) return;
  array_ = array_from(value);
  tensor_.type = type_of(array().dtype());
  if (tensor_.type == Type::none) refuse_type(op, slot, py::str(array().dtype()).cast<std::string>());
  if (array().ndim() > Shape::kMaxRank) {
    refuse(input_name(op, slot), " has ", array().ndim(), " dimensions; expected at most ", Shape::kMaxRank);
  }
  tensor_.shape = Shape(array().shape(), array().shape() + array().ndim());
}

bool InputArray::is_transposed_view() const {
  return array().ndim() == 2 && (array().flags() & (py::array::c_style | py::array::f_style)) == py::array::f_style;
}

void InputArray::transpose() {
  array_ = array_.attr("T");
  std::swap(tensor_.shape[0], tensor_.shape[1]);
}

void InputArray::make_dense() {
  constexpr int kDense = py::array::c_style | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  if (!tensor_ || ((array().flags() & kDense) == kDense && array().dtype().byteorder() != '>')) return;
  array_ = array_.attr("astype")(dtype_of(tensor_.type), "C");
}

void InputArray::load() {
  if (!tensor_) return;
  tensor_.data = array().data();
  if (bit_width(tensor_.type) != 4) return;
  const uint8_t* __restrict codes = tensor_.as<uint8_t>();
  const size_t count = tensor_.shape.count();
  packed_.reset(new uint8_t[tensor_.bytes()]);
  uint8_t* __restrict pairs = packed_.get();
  for (size_t pair = 0; pair < count / 2; ++pair) pairs[pair] = (codes[2 * pair] & 15) | codes[2 * pair + 1] << 4;
  if (count % 2) pairs[count / 2] = codes[count - 1] & 15;
  tensor_.data = pairs;
}

OutputArray::OutputArray(const Tensor& tensor)
    : array_(dtype_of(tensor.type), py::array::ShapeContainer(tensor.shape.begin(), tensor.shape.end())),
      elements_(static_cast<uint8_t*>(array_.mutable_data())),
      count_(array_.size()),
      packed_(bit_width(tensor.type) == 4 ? new uint8_t[tensor.bytes()] : nullptr) {}

// Four-bit outputs have an even last axis.
void OutputArray::store() {
  if (!packed_) return;
  const uint8_t* __restrict pairs = packed_.get();
  uint8_t* __restrict codes = elements_;
  for (size_t pair = 0, end = count_ / 2; pair < end; ++pair) {
    codes[2 * pair] = pairs[pair] & 15;
    codes[2 * pair + 1] = pairs[pair] >> 4;
  }
}

}  // namespace oea::binding
