# The C++ interface's benchmark. From the repository's root:
#
#   cmake -S benchmarks/cpp -B build/bench-cpp && cmake --build build/bench-cpp --parallel
#   build/bench-cpp/plain_loops
cmake_minimum_required(VERSION 3.25)
project(gradclip_benchmarks LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(GRADCLIP_CUDA OFF CACHE STRING "")
add_subdirectory(../.. gradclip)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Only the plain loops are compiled for this processor. The library is built as users build it.
add_executable(plain_loops plain_loops.cpp)
target_compile_options(plain_loops PRIVATE -O3 -march=native)
target_link_libraries(plain_loops PRIVATE gradclip::gradclip OpenMP::OpenMP_CXX)
