# The package for find_package(gradclip).
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gradclip)
configure_file(cmake/gradclipConfig.cmake.in gradclipConfig.cmake @ONLY)
write_basic_package_version_file(gradclipConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS gradclip EXPORT gradclipTargets)
install(DIRECTORY include/gradclip TYPE INCLUDE)
install(EXPORT gradclipTargets NAMESPACE gradclip:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/gradclipConfig.cmake
  ${PROJECT_BINARY_DIR}/gradclipConfigVersion.cmake DESTINATION ${package_dir})
