# Enables CUDA for the project's own examples, tests and benchmarks. None of it reaches users.
if(NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT
               PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    message(FATAL_ERROR "Found no nvcc. Install CUDA 12 or later, or set CUDAToolkit_ROOT.")
  endif()
endif()

# The two halves of a program must agree on the C++ runtime.
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()

# The default is this machine's GPUs, or sm_90 if it has none. CMake's own `native` would stop then.
function(lamina_choose_architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  RESULT_VARIABLE status OUTPUT_VARIABLE capabilities ERROR_QUIET)
  set(architectures 90)
  if(status EQUAL 0 AND capabilities MATCHES "^([0-9]+\\.[0-9]\n)+$")
    string(REPLACE "." "" capabilities "${capabilities}")
    string(REGEX MATCHALL "[0-9]+" architectures "${capabilities}")
    list(REMOVE_DUPLICATES architectures)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "The GPUs that nvcc compiles for")
endfunction()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  lamina_choose_architectures()
endif()

enable_language(CUDA)
message(STATUS "Lamina: nvcc compiles for the architecture ${CMAKE_CUDA_ARCHITECTURES}")
