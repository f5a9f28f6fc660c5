find_package(nanobind CONFIG REQUIRED)

# dlpack.h comes with apache-tvm-ffi, and with torch for a build without a network.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "from importlib.util import find_spec
print(*(s.submodule_search_locations[0] for s in map(find_spec, ['tvm_ffi', 'torch']) if s), sep=';')"
  OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(dlpack_dir dlpack.h PATHS ${packages} PATH_SUFFIXES include/dlpack include/ATen
  NO_DEFAULT_PATH NO_CACHE REQUIRED)
# Only that header: torch's folder also holds names that would hide the system's.
configure_file(${dlpack_dir}/dlpack.h include/dlpack.h COPYONLY)

file(GLOB bindings CONFIGURE_DEPENDS *.cpp)
# From Python 3.12 on, one build serves all later versions.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
target_compile_options(_native PRIVATE ${GRADCLIP_FLAGS})
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(_native SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(_native PRIVATE gradclip)
# The memory floor serves only the benchmarks, so it stays out of the library.
target_sources(_native PRIVATE ${PROJECT_SOURCE_DIR}/src/bench/floor.cpp)
target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
# torch's own libgomp then serves, even where the system has none or torch is imported later.
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/../torch/lib")
install(TARGETS _native LIBRARY DESTINATION gradclip)
