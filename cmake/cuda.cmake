# Adds the CUDA kernels to the gradclip target, or their stand-in.
set(GRADCLIP_HAS_CUDA OFF)
if(GRADCLIP_CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER $ENV{CUDACXX})
  endif()
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
    PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
    string(REGEX MATCH "release ([0-9.]+)" nvcc_version "${nvcc_version}")
    set(nvcc_version "${CMAKE_MATCH_1}")
  endif()
  # 12.1 raised the limit on kernel arguments to 32 KB.
  if(nvcc_version VERSION_GREATER_EQUAL 12.1)
    set(GRADCLIP_HAS_CUDA ON)
  elseif(NOT GRADCLIP_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "GRADCLIP_CUDA is ON, but no nvcc 12.1 or later was found")
  endif()
endif()
message(STATUS "gradclip: CUDA kernels ${GRADCLIP_HAS_CUDA}")
if(NOT GRADCLIP_HAS_CUDA)
  target_sources(gradclip PRIVATE src/cuda/absent.cpp)
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Turing, Ampere, Ada, Hopper and, from 12.8, Blackwell. The last also gives PTX for later cards.
  if(nvcc_version VERSION_GREATER_EQUAL 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 89-real 90-real 100-real 120)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 89-real 90)
  endif()
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# An object library and a plain link to the static runtime: users need not enable CUDA themselves,
# and the result loads on a machine with no driver.
add_library(gradclip_kernels OBJECT src/cuda/launch.cu)
set_target_properties(gradclip_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
target_include_directories(gradclip_kernels PRIVATE include src)
# The standard is a plain flag because CMake knows CUDA_STANDARD 20 only from 3.25.2.
target_compile_options(gradclip_kernels PRIVATE -std=c++20 --threads=0 -Xcompiler=-Wall
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
  $<$<BOOL:${GRADCLIP_WERROR}>:--Werror=all-warnings>)
target_sources(gradclip PRIVATE src/cuda/device.cpp $<TARGET_OBJECTS:gradclip_kernels>)
set_target_properties(gradclip PROPERTIES LINKER_LANGUAGE CXX CUDA_ARCHITECTURES OFF)
target_link_libraries(gradclip PRIVATE CUDA::cudart_static)
