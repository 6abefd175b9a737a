// One operator on NumPy arrays, run by the CPU back end.
#pragma once

#include <pybind11/pybind11.h>

namespace oea::binding {

void bind_execution(pybind11::module_& module);

}  // namespace oea::binding
