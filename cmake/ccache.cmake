# Compiles through ccache if it is installed. The Python module's build and the C++ tests' build
# then compile the library only once between them.
find_program(GRADCLIP_CCACHE ccache)
foreach(language CXX CUDA)
  set(launcher CMAKE_${language}_COMPILER_LAUNCHER)
  if(GRADCLIP_CCACHE AND NOT ${launcher} AND NOT DEFINED ENV{${launcher}})
    # CCACHE_DEPEND spares each miss a second run of the preprocessor.
    set(${launcher} env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 ${GRADCLIP_CCACHE})
  endif()
endforeach()
