# Adds the CUDA kernels to the gradclip target, or their stand-in.
include(cmake/find_nvcc.cmake)

string(TOUPPER "${GRADCLIP_CUDA}" cuda_setting)
if(NOT cuda_setting MATCHES "^(AUTO|ON|TRUE|YES|1|OFF|FALSE|NO|0)$")
  message(FATAL_ERROR "GRADCLIP_CUDA must be AUTO, ON or OFF, but it is '${GRADCLIP_CUDA}'.")
endif()

# `cuda_outcome` says what the build did about the kernels, and why. `gradclip info` repeats it.
set(GRADCLIP_HAS_CUDA OFF)
set(nvcc_version "")
if(cuda_setting)
  gradclip_find_nvcc()
  list(JOIN nvcc_rejections "; " rejections)
  if(nvcc)
    set(GRADCLIP_HAS_CUDA ON)
    set(cuda_outcome "compiled by nvcc ${nvcc_version}")
    if(nvcc MATCHES "/nvidia/cu13/bin/nvcc$")
      string(APPEND cuda_outcome " from PyPI")
    endif()
    if(rejections)
      string(APPEND cuda_outcome " with ${nvcc_host}, because ${rejections}")
    endif()
  elseif(rejections)
    set(cuda_outcome "left out: ${rejections}")
  else()
    set(cuda_outcome "left out: no nvcc was found")
  endif()
  if(NOT nvcc AND NOT cuda_setting STREQUAL AUTO)
    message(FATAL_ERROR "GRADCLIP_CUDA is ON, but the CUDA kernels would be ${cuda_outcome}.")
  elseif(rejections)
    message(WARNING "gradclip: the CUDA kernels are ${cuda_outcome}.")
  endif()
else()
  set(cuda_outcome "left out: GRADCLIP_CUDA was OFF")
endif()
message(STATUS "gradclip: the CUDA kernels are ${cuda_outcome}")
if(SKBUILD)
  # gradclip._backend.cuda_build reads these two lines from the wheel's metadata.
  file(WRITE ${PROJECT_BINARY_DIR}/cuda_build.txt "${nvcc_version}\n${cuda_outcome}\n")
  install(FILES ${PROJECT_BINARY_DIR}/cuda_build.txt DESTINATION ${SKBUILD_METADATA_DIR})
endif()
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
if(NOT CMAKE_CUDA_COMPILER_LOADED)  # An enclosing project may have enabled CUDA already.
  set(CMAKE_CUDA_COMPILER "${nvcc}")
  set(CMAKE_CUDA_HOST_COMPILER "${nvcc_host}")
  enable_language(CUDA)
endif()

# FindCUDAToolkit looks for a libcudart.so, which NVIDIA's wheels lack, and for a librt outside the
# compiler's sysroot. Only the static runtime is linked, and the linker finds librt itself.
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
find_library(CUDA_CUDART NAMES cudart cudart_static PATHS "${nvcc_folder}/../lib" NO_DEFAULT_PATH)
set(CUDAToolkit_rt_LIBRARY rt)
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
