file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(oea_ascend STATIC ${sources})
set_target_properties(oea_ascend PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(oea_ascend PUBLIC oea_cpu oea_spec ${CMAKE_DL_LIBS})
