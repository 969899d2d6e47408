# docs/installing.md lists the targets and options that other projects may rely on.
cmake_minimum_required(VERSION 3.21)

include(cmake/version.cmake)
lamina_read_version("${CMAKE_CURRENT_SOURCE_DIR}" lamina_version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/lamina/core/version.hpp)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(lamina VERSION ${lamina_version} LANGUAGES CXX)
else()
  # A version given here would become the CMAKE_PROJECT_VERSION of a parent that has none.
  project(lamina LANGUAGES CXX)
endif()

option(LAMINA_WITH_ZLIB "Read gzipped data, if zlib is found" ON)
option(LAMINA_WITH_STB "Read PNG and JPEG images, if stb_image is found" ON)
option(LAMINA_WITH_CUDA "Define lamina::cuda, if CUDA is found" ON)
option(LAMINA_WITH_CUDNN "Let lamina::cuda use cuDNN, if that is found" ON)
option(LAMINA_WITH_MPI "Define lamina::mpi, if MPI is found" ON)
option(LAMINA_WITH_NCCL "Let lamina::mpi send gradients between GPUs with NCCL, if it is found" ON)
option(LAMINA_INSTALL "Install the headers and the package files" ${PROJECT_IS_TOP_LEVEL})
set(LAMINA_CUDNN_ROOT "" CACHE PATH
    "The folder with cuDNN's include/ and lib/, such as site-packages/nvidia/cudnn")
set(LAMINA_NCCL_ROOT "" CACHE PATH
    "The folder with NCCL's include/ and lib/, such as site-packages/nvidia/nccl")

# nvcc is enabled first, so that the toolkit which is found next is its own.
set(lamina_uses_nvcc OFF)
if(PROJECT_IS_TOP_LEVEL)
  option(LAMINA_TEST_ON_GPU "Build with nvcc too, and register the tests that need a GPU" OFF)
  option(LAMINA_CHECK_NVCC "Build with nvcc too, and check what can be checked without a GPU" OFF)
  if(LAMINA_TEST_ON_GPU OR LAMINA_CHECK_NVCC)
    set(lamina_uses_nvcc ON)
    include(cmake/nvcc.cmake)
  endif()
endif()

include(cmake/library.cmake)
if(LAMINA_INSTALL)
  include(cmake/install.cmake)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

# The rest is for work on Lamina itself.
set(LAMINA_BUILD_TESTS AUTO CACHE STRING
    "Build the tests: ON (which downloads Catch2 if need be), OFF, or AUTO (if it is installed)")
set_property(CACHE LAMINA_BUILD_TESTS PROPERTY STRINGS AUTO ON OFF)
option(LAMINA_NATIVE "Build the examples, tests and benchmarks for this processor" ON)
option(LAMINA_PRECOMPILE "Build the examples and tests with lamina::precompiled" ON)
option(LAMINA_WARNINGS_AS_ERRORS "Stop at a warning in the examples, tests or benchmarks" OFF)

if(lamina_uses_nvcc AND NOT lamina_has_cuda)
  message(FATAL_ERROR "Building with nvcc needs LAMINA_WITH_CUDA=ON, CUDA 12 or later and cuBLAS.")
endif()

if(LAMINA_INSTALL)
  include(cmake/archives.cmake)
endif()
include(cmake/programs.cmake)

add_subdirectory(examples)

if(LAMINA_BUILD_TESTS)
  enable_testing()
  include(cmake/catch2.cmake)
  if(TARGET lamina_catch2)
    add_subdirectory(tests)
  endif()
endif()

# The benchmarks are built only on request: each by its name, or together as `all_benchmarks`.
link_libraries(lamina_warnings lamina_native)
add_subdirectory(benchmarks EXCLUDE_FROM_ALL)
get_directory_property(benchmarks DIRECTORY benchmarks BUILDSYSTEM_TARGETS)
add_custom_target(all_benchmarks)
add_dependencies(all_benchmarks ${benchmarks})
