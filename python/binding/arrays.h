// NumPy arrays as tensors. NumPy gives a 4-bit element a byte of its own, and a tensor gives it half.
#pragma once

#include <pybind11/numpy.h>

#include <memory>

#include "python/binding/calls.h"

namespace oea::binding {

// Python's own numbers, alone or in lists, become float32 and int32.
py::array array_from(py::handle value);

// Made and destroyed with the GIL held.
class InputArray {
 public:
  InputArray(const Operator& op, int slot, py::handle value);  // None is an absent input

  // Has no data until load().
  const Tensor& tensor() const { return tensor_; }

  bool is_transposed_view() const;
  void transpose();

  void make_dense();
  void load();  // after make_dense(); needs no GIL

 private:
  const py::array& array() const { return static_cast<const py::array&>(array_); }

  py::object array_;
  Tensor tensor_;
  std::unique_ptr<uint8_t[]> packed_;
};

class OutputArray {
 public:
  explicit OutputArray(const Tensor& tensor);

  const py::array& array() const { return array_; }
  void* data() { return packed_ ? packed_.get() : elements_; }
  void store();  // after data() is written; needs no GIL

 private:
  py::array array_;
  uint8_t* elements_;
  size_t count_;
  std::unique_ptr<uint8_t[]> packed_;
};

}  // namespace oea::binding
