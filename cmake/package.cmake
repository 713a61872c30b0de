# Installs the core with its public headers, for `find_package(tenun)` and the target tenun::tenun.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tenun)
target_compile_features(tenun INTERFACE cxx_std_20)
install(TARGETS tenun EXPORT tenun INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenun-probe RUNTIME DESTINATION $<IF:$<PLATFORM_ID:Windows>,${CMAKE_INSTALL_BINDIR},${CMAKE_INSTALL_LIBDIR}>)
install(DIRECTORY include/tenun TYPE INCLUDE)
install(EXPORT tenun NAMESPACE tenun:: FILE tenunConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tenunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tenunConfigVersion.cmake DESTINATION ${package_dir})
