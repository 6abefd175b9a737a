// The NPUs of this machine, and their self-test.
#pragma once

#include <pybind11/pybind11.h>

namespace oea::binding {

void bind_devices(pybind11::module_& module);

}  // namespace oea::binding
