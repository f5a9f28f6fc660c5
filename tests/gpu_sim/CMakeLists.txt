# The stand-in GPU, as part of the development build of the Python module. It links that build's own
# objects again, with launch.cu compiled for the host, so little is compiled twice.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(GTest)

# The CUDA headers come with torch's wheels: most from NVIDIA, and the rest with Triton.
set(cuda_headers ${Python_SITELIB}/nvidia/cu13/include ${Python_SITELIB}/nvidia/nccl/include
  ${Python_SITELIB}/triton/backends/nvidia/include)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(${GRADCLIP_FLAGS} -O1)

# It bears the driver's name, so that torch finds it where it looks for the driver.
file(GLOB runtime CONFIGURE_DEPENDS runtime/*.cpp)
add_library(sim_runtime SHARED ${runtime})
set_target_properties(sim_runtime PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_features(sim_runtime PUBLIC cxx_std_20)
target_compile_options(sim_runtime PRIVATE -O2 -U_FORTIFY_SOURCE)  # It forbids a jump between stacks.
target_include_directories(sim_runtime SYSTEM PUBLIC ${cuda_headers})

# Linked ahead of libgradclip, these take the place of nvcc's object, or of absent.cpp.
set(kernels ${PROJECT_SOURCE_DIR}/src/cuda/launch.cu)
add_library(sim_kernels OBJECT ${kernels} ${PROJECT_SOURCE_DIR}/src/cuda/device.cpp)
set_target_properties(sim_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(sim_kernels PRIVATE
  device_headers ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sim_kernels PUBLIC sim_runtime ${CMAKE_DL_LIBS})
set(checked -fsanitize=kernel-address,alignment --param=asan-instrumentation-with-call-threshold=0
  --param=asan-stack=0 --param=asan-globals=0 -fno-strict-aliasing -Wno-unknown-pragmas)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${checked}")

add_library(sim_native MODULE $<TARGET_OBJECTS:_native>)
set_target_properties(sim_native PROPERTIES PREFIX "" OUTPUT_NAME _native)
target_link_libraries(sim_native PRIVATE sim_kernels $<TARGET_PROPERTY:_native,LINK_LIBRARIES>)
add_dependencies(sim_native _native)

if(GTest_FOUND)
  file(GLOB cuda_tests CONFIGURE_DEPENDS ../cpp/cuda_*test.cpp cpp/*.cpp)
  set_source_files_properties(cpp/checks_test.cpp PROPERTIES COMPILE_OPTIONS "${checked}"
    INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/device_headers)
  add_executable(sim_tests ${cuda_tests})
  target_compile_definitions(sim_tests PRIVATE GRADCLIP_TEST_ON_DEVICE)
  target_compile_options(sim_tests PRIVATE -O0 -ffp-contract=off)
  target_include_directories(sim_tests PRIVATE ../cpp ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(sim_tests PRIVATE sim_kernels gradclip GTest::gtest_main)
endif()
