option(OEA_FUZZ "Build the fuzz target, which needs Clang" OFF)
find_package(Threads REQUIRED)

add_library(test_host STATIC calls.cc host.cc)
target_link_libraries(test_host PUBLIC oea_cpu)

add_executable(tester tester.cc reference_layers.cc reference_quantized.cc
                      ${PROJECT_SOURCE_DIR}/python/binding/thread_pool.cc)
target_link_libraries(tester PRIVATE test_host Threads::Threads)

if(OEA_FUZZ)
  # The fuzzer follows the branches of the resolver and the drivers. Counting inside kernels would only slow it.
  set(coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
  target_compile_options(oea_spec PRIVATE ${coverage})
  target_compile_options(oea_cpu PRIVATE ${coverage})
  add_executable(fuzz fuzz.cc)
  target_link_libraries(fuzz PRIVATE test_host)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

# Optimized and instrumented, each instruction set's kernels would take minutes to compile.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set_source_files_properties(${PROJECT_SOURCE_DIR}/ops/cpu/kernels/table.cc DIRECTORY ${PROJECT_SOURCE_DIR}/ops/cpu
                              PROPERTIES COMPILE_OPTIONS -O0)
endif()

# The tests' own code gains less from -O3 than it takes to compile.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  target_compile_options(test_host PRIVATE -O1)
  target_compile_options(tester PRIVATE -O1)
endif()
