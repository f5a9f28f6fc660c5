# Finds an nvcc, and a host compiler that it accepts, by compiling a small file with each pair.

# Sets `result` to the paths of the nvccs to try, best first.
function(gradclip_nvcc_candidates result)
  if(CMAKE_CUDA_COMPILER)
    set(${result} "${CMAKE_CUDA_COMPILER}" PARENT_SCOPE)
    return()
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    set(${result} "$ENV{CUDACXX}" PARENT_SCOPE)
    return()
  endif()
  # An installed toolkit comes first, since it was probably chosen to suit the machine's driver.
  set(candidates "")
  find_program(installed_nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
    PATH_SUFFIXES bin NO_CACHE)
  if(installed_nvcc)
    list(APPEND candidates "${installed_nvcc}")
  endif()
  if(GRADCLIP_PYTHON)
    # pyproject.toml asks for this one. pip puts it on sys.path, outside the usual site-packages.
    execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';')"
      OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE)
    find_program(pypi_nvcc nvcc PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/bin
      NO_DEFAULT_PATH NO_CACHE)
    if(pypi_nvcc)
      list(APPEND candidates "${pypi_nvcc}")
    endif()
  endif()
  set(${result} "${candidates}" PARENT_SCOPE)
endfunction()

# Sets `result` to the paths of the host compilers to try, best first.
function(gradclip_host_candidates result)
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    set(${result} "$ENV{CUDAHOSTCXX}" PARENT_SCOPE)
    return()
  elseif(CMAKE_CUDA_HOST_COMPILER)
    set(${result} "${CMAKE_CUDA_HOST_COMPILER}" PARENT_SCOPE)
    return()
  endif()
  set(candidates "")
  foreach(name g++ g++-14 g++-13 g++-12 g++-11)
    unset(path)
    find_program(path ${name} NO_CACHE)
    if(path)
      list(APPEND candidates "${path}")
    endif()
  endforeach()
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(PREPEND candidates "${CMAKE_CXX_COMPILER}")
  else()
    list(APPEND candidates "${CMAKE_CXX_COMPILER}")  # The kernels are tested only with GCC.
  endif()
  list(REMOVE_DUPLICATES candidates)
  set(${result} "${candidates}" PARENT_SCOPE)
endfunction()

# Sets `result` to the first error that this pair gives for the CUDA headers, or to "".
function(gradclip_try_nvcc result nvcc host)
  set(probe "${PROJECT_BINARY_DIR}/nvcc_probe.cu")
  file(WRITE "${probe}" "#include <cuda_bf16.h>\n#include <bit>\n#include <string>\n"
    "__global__ void probe(int* out) { *out = std::numeric_limits<int>::digits; }\n")
  execute_process(COMMAND "${nvcc}" -ccbin "${host}" -std=c++20 -c "${probe}" -o "${probe}.o"
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(status EQUAL 0)
    set(${result} "" PARENT_SCOPE)
  elseif(output MATCHES "(error|fatal) *:? *(#error)?[ -]*([^\n!;]+)")
    set(${result} "${CMAKE_MATCH_3}" PARENT_SCOPE)
  else()
    set(${result} "exit status ${status}" PARENT_SCOPE)
  endif()
endfunction()

# Sets `nvcc`, `nvcc_version` and `nvcc_host` to the first pair that works; `nvcc` is "" if none
# does. Sets `nvcc_rejections` to a list that says what was wrong with the pairs before it.
function(gradclip_find_nvcc)
  gradclip_nvcc_candidates(nvcc_candidates)
  gradclip_host_candidates(host_candidates)
  set(nvcc_rejections "")
  foreach(candidate IN LISTS nvcc_candidates)
    set(nvcc "${candidate}")  # A loop's own variable would not outlive the loop.
    execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(NOT banner MATCHES "release ([0-9.]+)")
      list(APPEND nvcc_rejections "${nvcc} does not run as nvcc")
      continue()
    endif()
    set(nvcc_version ${CMAKE_MATCH_1})
    if(nvcc_version VERSION_LESS 12.1)  # 12.1 raised the limit on kernel arguments to 32 KB.
      list(APPEND nvcc_rejections "${nvcc} is version ${nvcc_version}, and the kernels need 12.1")
      continue()
    endif()
    foreach(host IN LISTS host_candidates)
      set(nvcc_host "${host}")
      gradclip_try_nvcc(error "${nvcc}" "${nvcc_host}")
      if(error STREQUAL "")
        return(PROPAGATE nvcc nvcc_version nvcc_host nvcc_rejections)
      endif()
      list(APPEND nvcc_rejections "nvcc ${nvcc_version} fails with ${nvcc_host} (${error})")
    endforeach()
  endforeach()
  set(nvcc "")
  set(nvcc_version "")
  return(PROPAGATE nvcc nvcc_version nvcc_rejections)
endfunction()
