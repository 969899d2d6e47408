# Defines lamina_cuda_dependencies if the CUDA toolkit is found, and lamina_cudnn_dependencies if
# cuDNN is too. Nothing is compiled with nvcc here: the program that uses them enables CUDA.
set(lamina_has_cuda OFF)
set(lamina_has_cudnn OFF)
if(NOT LAMINA_WITH_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT (TARGET CUDA::cudart AND TARGET CUDA::cublas))
  message(STATUS "Lamina: no CUDA toolkit (12 or later, with cuBLAS), so no lamina::cuda")
  return()
endif()
message(STATUS "Lamina: using CUDA ${CUDAToolkit_VERSION}")
set(lamina_has_cuda ON)

find_path(LAMINA_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(LAMINA_CUDNN_LIBRARY NAMES cudnn HINTS "${CUDAToolkit_LIBRARY_DIR}")
if(LAMINA_CUDNN_INCLUDE_DIR AND LAMINA_CUDNN_LIBRARY)
  set(lamina_has_cudnn ON)
endif()
