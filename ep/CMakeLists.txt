include(${PROJECT_SOURCE_DIR}/cmake/OrtHeaders.cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(onnxruntime_ep_ascend MODULE ${sources})
target_link_libraries(onnxruntime_ep_ascend PRIVATE oea_ascend oea_cpu oea_spec ort_headers ${CMAKE_DL_LIBS})

file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml version_line REGEX "^version = ")
string(REPLACE "version = " "" version ${version_line})
set_source_files_properties(factory.cc PROPERTIES COMPILE_DEFINITIONS OEA_VERSION=${version})

# nodelete: a host may unregister the library while a session still runs its code.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.lds)
target_link_options(onnxruntime_ep_ascend PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(onnxruntime_ep_ascend PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS onnxruntime_ep_ascend DESTINATION ${OEA_PACKAGE})
