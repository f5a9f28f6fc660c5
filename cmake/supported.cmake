# Enables C++, or stops with one sentence on a system or compiler that gradclip does not support.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "gradclip supports only Linux, but this system is ${CMAKE_SYSTEM_NAME}.")
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR
    "gradclip supports only x86_64 and aarch64, but this processor is ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

enable_language(CXX)

set(compiler "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
    AND NOT (CMAKE_CXX_COMPILER_ID STREQUAL Clang
      AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 14))
  message(FATAL_ERROR "gradclip needs GCC 11 or Clang 14, or later, but ${compiler}, so set CXX to "
    "a supported compiler.")
endif()
if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "gradclip supports only 64-bit builds, but ${compiler} for 32 bits.")
endif()

# Clang borrows the system's C++ library, which may be older than Clang itself.
include(CheckCXXSymbolExists)
block()
  set(CMAKE_CXX_STANDARD 20)
  check_cxx_symbol_exists(__cpp_lib_bit_cast version GRADCLIP_HAS_CXX20_LIBRARY)
endblock()
if(NOT GRADCLIP_HAS_CXX20_LIBRARY)
  unset(GRADCLIP_HAS_CXX20_LIBRARY CACHE)  # The next run looks again.
  message(FATAL_ERROR "gradclip needs the C++ library of GCC 11 or later, but "
    "${CMAKE_CXX_COMPILER} finds no such library, so install a newer g++.")
endif()

find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(FATAL_ERROR "gradclip needs OpenMP, but ${CMAKE_CXX_COMPILER} has none, so install it "
    "(for Clang on Debian and Ubuntu, the package is libomp-dev).")
endif()
