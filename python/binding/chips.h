// What Python asks about Ascend chips.
#pragma once

#include <pybind11/pybind11.h>

namespace oea::binding {

void bind_chips(pybind11::module_& module);

}  // namespace oea::binding
