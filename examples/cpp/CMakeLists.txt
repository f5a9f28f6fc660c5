# Builds against the installed package, or with -DGRADCLIP_SOURCE=<checkout> against the source.
cmake_minimum_required(VERSION 3.25)
project(gradclip_examples LANGUAGES CXX)
enable_testing()

if(GRADCLIP_SOURCE)
  add_subdirectory(${GRADCLIP_SOURCE} gradclip)
else()
  find_package(gradclip REQUIRED)
endif()

function(example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE gradclip::gradclip ${ARGN})
endfunction()

example(vector)
add_test(NAME vector COMMAND vector)
set_tests_properties(vector PROPERTIES PASS_REGULAR_EXPRESSION "norm 5, clipped to 0.6 0.8")
if(GRADCLIP_SOURCE)
  return()
endif()

find_package(MPI REQUIRED COMPONENTS CXX)
example(mpi_training MPI::MPI_CXX)
add_test(NAME mpi_training COMMAND
  sh ${PROJECT_SOURCE_DIR}/same_bits.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mpi_training>)

# TORCH_DIR is the folder of the torch package, or of LibTorch. Its CPU libraries are enough.
if(TORCH_DIR)
  example(libtorch ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so)
  target_include_directories(libtorch SYSTEM PRIVATE
    ${TORCH_DIR}/include ${TORCH_DIR}/include/torch/csrc/api/include)
  add_test(NAME libtorch COMMAND libtorch)
endif()

# Compiled and linked, but not run: that takes a GPU.
if(gradclip_HAS_CUDA)
  find_library(NCCL nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL)
    example(cuda_nccl CUDA::cudart_static ${NCCL})
  else()
    message(WARNING "NCCL was not found, so cuda_nccl is not built")
  endif()
endif()
