cmake_minimum_required(VERSION 3.25)
project(gradclip VERSION 0.3.0 LANGUAGES NONE)
include(cmake/supported.cmake)

set(GRADCLIP_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO (if an nvcc works)")
option(GRADCLIP_PYTHON "Build the Python module in place of the C++ package" OFF)
option(GRADCLIP_TESTS "Build the GoogleTest suite" OFF)
option(GRADCLIP_FUZZ "Build the libFuzzer targets; needs Clang" OFF)
option(GRADCLIP_GPU_SIM "Offer the simulated GPU's targets beside the Python module" OFF)
option(GRADCLIP_WERROR "Treat warnings, and CUDA register spills, as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(GRADCLIP_TESTS OR GRADCLIP_GPU_SIM)
  include(cmake/ccache.cmake)
endif()
include(GNUInstallDirs)
find_package(Threads REQUIRED)

# The error bounds assume IEEE arithmetic, whatever flags an enclosing project sets.
set(GRADCLIP_FLAGS -Wall -Wextra -fno-fast-math $<$<BOOL:${GRADCLIP_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It suspects every function that takes a temporary and returns a reference into another argument.
  list(APPEND GRADCLIP_FLAGS -Wno-dangling-reference)
endif()

# A new file or folder in src/ needs no edit here. The sources that only some builds have, for an
# instruction set, for CUDA or for the benchmarks, are added further down.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*/*.cpp)
list(FILTER sources EXCLUDE REGEX "^src/(bench/.*|cpu/(avx2|avx512|neon)|cuda/(absent|device))\\.cpp$")
add_library(gradclip STATIC ${sources})
add_library(gradclip::gradclip ALIAS gradclip)
set_target_properties(gradclip PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(gradclip PUBLIC cxx_std_20)
target_compile_options(gradclip PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${GRADCLIP_FLAGS}>")
target_include_directories(gradclip PRIVATE src PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(gradclip SYSTEM PRIVATE third_party/nlohmann_json)
target_link_libraries(gradclip PRIVATE OpenMP::OpenMP_CXX Threads::Threads)

# The engine's many small files take far less time as two units, since they share heavy headers.
set(engine ${sources})
list(FILTER engine EXCLUDE REGEX "^src/(core|cpu|cuda)/")
set(report ${sources})
list(FILTER report INCLUDE REGEX "^src/(diagnose|log|state)/")
set_source_files_properties(${engine} PROPERTIES UNITY_GROUP engine)
set_source_files_properties(${report} PROPERTIES UNITY_GROUP report)
set_target_properties(gradclip PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# No fused multiply-add outside the kernels: saved state then continues alike on every processor.
target_compile_options(gradclip PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(gradclip PRIVATE src/cpu/avx2.cpp src/cpu/avx512.cpp)
  set_source_files_properties(src/cpu/avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c;-ffp-contract=fast")
  # GCC 12 warns about the deliberately undefined vectors inside its own AVX-512 intrinsics.
  set_source_files_properties(src/cpu/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-ffp-contract=fast;-Wno-uninitialized;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
else()
  target_sources(gradclip PRIVATE src/cpu/neon.cpp)
  set_source_files_properties(src/cpu/neon.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
endif()

if(GRADCLIP_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
    ${SKBUILD_SABI_COMPONENT})
endif()
include(cmake/cuda.cmake)

if(GRADCLIP_PYTHON)
  add_subdirectory(python/bindings)
else()
  include(cmake/install.cmake)
endif()
if(GRADCLIP_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(GRADCLIP_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(GRADCLIP_GPU_SIM)
  add_subdirectory(tests/gpu_sim EXCLUDE_FROM_ALL)
endif()
