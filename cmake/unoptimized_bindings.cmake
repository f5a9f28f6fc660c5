# The `toolchain` preset compiles the Python bindings but never runs them, so it does not optimize them.
cmake_language(DEFER CALL target_compile_options _native PRIVATE -O0)
