# Defines the target `ort_headers`: the folder ORT_INCLUDE_DIR (a CMake or environment variable), or else a download.
set(ORT_INCLUDE_DIR "" CACHE PATH "A folder that holds onnxruntime_c_api.h, of ONNX Runtime 1.24 or later")

if(ORT_INCLUDE_DIR)
  set(ort_include ${ORT_INCLUDE_DIR})
elseif(NOT "$ENV{ORT_INCLUDE_DIR}" STREQUAL "")
  set(ort_include $ENV{ORT_INCLUDE_DIR})
else()
  set(ort_include ${PROJECT_BINARY_DIR}/onnxruntime-headers)
  if(NOT EXISTS ${ort_include})
    find_package(Python REQUIRED COMPONENTS Interpreter)
    message(STATUS "Downloading ONNX Runtime's headers from conda-forge")
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_ort_headers.py ${ort_include})
  endif()
endif()

if(NOT EXISTS ${ort_include}/onnxruntime_c_api.h OR NOT EXISTS ${ort_include}/onnxruntime_ep_c_api.h)
  message(FATAL_ERROR "ONNX Runtime's headers are not in ${ort_include}. Set ORT_INCLUDE_DIR to a folder that holds "
                      "onnxruntime_c_api.h and onnxruntime_ep_c_api.h, from release 1.24 or later.")
endif()

add_library(ort_headers INTERFACE)
target_include_directories(ort_headers SYSTEM INTERFACE ${ort_include})
