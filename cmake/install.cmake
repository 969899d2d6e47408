# Installs the headers, the CMake package with the sources of lamina::precompiled, and lamina.pc.
# Nothing is built, and no installed file depends on this machine or on the prefix.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(lamina_description "A header-only C++20 deep learning toolkit")
set(generated "${PROJECT_BINARY_DIR}/package")
set(package_folder "${CMAKE_INSTALL_DATADIR}/cmake/lamina")
set(pc_folder "${CMAKE_INSTALL_DATADIR}/pkgconfig")

# Sets `result` to the path from an installed folder to the headers. It is relative, unless a
# packager has given a folder an absolute path.
function(lamina_path_to_headers folder result)
  set(path "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  if(NOT IS_ABSOLUTE "${folder}" AND NOT IS_ABSOLUTE "${CMAKE_INSTALL_INCLUDEDIR}")
    file(RELATIVE_PATH path "/prefix/${folder}" "/prefix/${CMAKE_INSTALL_INCLUDEDIR}")
  endif()
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

lamina_path_to_headers("${package_folder}" path_to_headers)
configure_file("${CMAKE_CURRENT_LIST_DIR}/lamina-config.cmake.in"
               "${generated}/lamina-config.cmake" @ONLY)

# What is public stays, so any later release will do.
write_basic_package_version_file("${generated}/lamina-config-version.cmake"
  VERSION ${lamina_version} COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

lamina_path_to_headers("${pc_folder}" includedir)
if(NOT IS_ABSOLUTE "${includedir}")
  string(PREPEND includedir "\${pcfiledir}/")
endif()
configure_file("${CMAKE_CURRENT_LIST_DIR}/lamina.pc.in" "${generated}/lamina.pc" @ONLY)

install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/lamina" TYPE INCLUDE FILES_MATCHING PATTERN *.hpp)
install(DIRECTORY "${CMAKE_CURRENT_LIST_DIR}/package/" DESTINATION "${package_folder}"
        FILES_MATCHING PATTERN *.cmake)
install(DIRECTORY "${lamina_sources}" DESTINATION "${package_folder}"
        FILES_MATCHING PATTERN *.hpp PATTERN *.cpp)
install(FILES "${generated}/lamina-config.cmake" "${generated}/lamina-config-version.cmake"
        DESTINATION "${package_folder}")
install(FILES "${generated}/lamina.pc" DESTINATION "${pc_folder}")
