if(CMAKE_CROSSCOMPILING)
  set(GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, for a cross build")
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory(${GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(gradclip_tests ${tests})
# The tests are light on arithmetic and heavy on templates, so they compile with little optimisation.
target_compile_options(gradclip_tests PRIVATE ${GRADCLIP_FLAGS} -O1 -ffp-contract=off)
target_compile_definitions(gradclip_tests PRIVATE
  GRADCLIP_RELEASE_SAMPLES="${PROJECT_SOURCE_DIR}/tests/python/release")
target_link_libraries(gradclip_tests PRIVATE gradclip GTest::gtest_main OpenMP::OpenMP_CXX)
add_test(NAME core COMMAND gradclip_tests --gtest_brief=1)
