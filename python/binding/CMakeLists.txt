file(GLOB sources CONFIGURE_DEPENDS *.cc)
pybind11_add_module(_native NO_EXTRAS ${sources})
target_link_libraries(_native PRIVATE oea_spec)
install(TARGETS _native DESTINATION ${OEA_PACKAGE})
