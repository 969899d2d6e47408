cmake_minimum_required(VERSION 3.21)
project(lamina VERSION 0.1.0 DESCRIPTION "A header-only deep learning toolkit" LANGUAGES CXX)

option(LAMINA_WITH_OPENMP "Run on several threads, if OpenMP is found" ON)
option(LAMINA_WITH_ZLIB "Read gzipped data, if zlib is found" ON)
option(LAMINA_WITH_CUDA "Define lamina::cuda, if the CUDA toolkit is found" ON)

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

# lamina::lamina and lamina::single_header differ only in where <lamina/lamina.hpp> is found.
# Neither sets -march, which is the choice of the program that uses them.
add_library(lamina INTERFACE)
add_library(lamina::lamina ALIAS lamina)
target_include_directories(lamina INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(lamina INTERFACE lamina_dependencies)

add_library(lamina_single_header INTERFACE)
add_library(lamina::single_header ALIAS lamina_single_header)
target_include_directories(lamina_single_header INTERFACE "${PROJECT_SOURCE_DIR}/single_include")
target_link_libraries(lamina_single_header INTERFACE lamina_dependencies)

if(NOT PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    message(STATUS "Lamina: no build type, so it will be slow. Set CMAKE_BUILD_TYPE=Release.")
  endif()
  return()
endif()

option(LAMINA_BUILD_TESTS "Build the tests, which need Catch2" ON)
option(LAMINA_NATIVE "Build the examples, tests and benchmarks for this processor" ON)
option(LAMINA_WARNINGS_AS_ERRORS "Stop at a warning in the examples, tests or benchmarks" OFF)

include(cmake/programs.cmake)

add_subdirectory(examples)

if(LAMINA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The benchmarks are built only on request: each by its name, or together as `all_benchmarks`.
link_libraries(lamina_warnings lamina_native)
add_subdirectory(benchmarks EXCLUDE_FROM_ALL)
get_directory_property(benchmarks DIRECTORY benchmarks BUILDSYSTEM_TARGETS)
add_custom_target(all_benchmarks)
add_dependencies(all_benchmarks ${benchmarks})
