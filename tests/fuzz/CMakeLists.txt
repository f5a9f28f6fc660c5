foreach(name norm state)
  add_executable(fuzz_${name} ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ../cpp)
  target_compile_options(fuzz_${name} PRIVATE ${GRADCLIP_FLAGS} -O1 -ffp-contract=off)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE gradclip)
endforeach()
# Coverage of the library guides the fuzzer. Tracing each comparison would slow all tests tenfold.
target_compile_options(gradclip PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
