# Defines lamina_cuda_dependencies if the CUDA toolkit is found, and lamina_cudnn_dependencies if
# cuDNN is too. The CUDA language is not enabled here, since only the program's project can do that.
set(LAMINA_CUDNN_ROOT "" CACHE PATH
    "The folder with cuDNN's include/ and lib/, such as site-packages/nvidia/cudnn")

set(lamina_has_cuda OFF)
set(lamina_has_cudnn OFF)
if(NOT LAMINA_WITH_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT (CUDAToolkit_FOUND AND TARGET CUDA::cublas))
  message(STATUS "Lamina: no CUDA toolkit (12 or later, with cuBLAS), so no lamina::cuda")
  return()
endif()
message(STATUS "Lamina: using CUDA ${CUDAToolkit_VERSION}")
set(lamina_has_cuda ON)

# CMake adds the CUDA runtime to whatever has a CUDA source, as CUDA_RUNTIME_LIBRARY asks.
add_library(lamina_cuda_dependencies INTERFACE)
target_link_libraries(lamina_cuda_dependencies INTERFACE CUDA::cublas)
target_compile_definitions(lamina_cuda_dependencies
                           INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:LAMINA_WITH_CUDA>)

# A call from device code to a host function is only a warning, and leaves the kernel empty.
set(flags --expt-relaxed-constexpr --Werror=cross-execution-space-call)
if(lamina_has_openmp)
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
  list(TRANSFORM openmp_flags PREPEND -Xcompiler=)
  list(APPEND flags ${openmp_flags})
endif()
target_compile_options(lamina_cuda_dependencies INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25.2)
  target_compile_features(lamina_cuda_dependencies INTERFACE cuda_std_20)
else()
  # CUDA sources take the target's C++ standard, but this CMake does not know nvcc's flag for 20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
endif()

if(LAMINA_CUDNN_ROOT)
  set(places PATHS "${LAMINA_CUDNN_ROOT}" PATH_SUFFIXES include lib lib64 NO_DEFAULT_PATH)
else()
  set(places HINTS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_DIR}")
endif()
find_path(lamina_cudnn_folder cudnn.h ${places} NO_CACHE)
# The Python package has the library only under its versioned name.
find_library(lamina_cudnn_library NAMES cudnn libcudnn.so.9 ${places} NO_CACHE)
if(NOT (lamina_cudnn_folder AND lamina_cudnn_library))
  if(LAMINA_CUDNN_ROOT)
    message(FATAL_ERROR "LAMINA_CUDNN_ROOT is ${LAMINA_CUDNN_ROOT}, which should hold "
                        "include/cudnn.h and the cuDNN library in lib/.")
  endif()
  message(STATUS "Lamina: no cuDNN, so no lamina::cudnn. LAMINA_CUDNN_ROOT can name its folder.")
  return()
endif()
message(STATUS "Lamina: using cuDNN from ${lamina_cudnn_library}")
set(lamina_has_cudnn ON)

add_library(lamina_cudnn_dependencies INTERFACE)
target_link_libraries(lamina_cudnn_dependencies
                      INTERFACE lamina_cuda_dependencies "${lamina_cudnn_library}")
target_include_directories(lamina_cudnn_dependencies SYSTEM INTERFACE "${lamina_cudnn_folder}")
target_compile_definitions(lamina_cudnn_dependencies
                           INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:LAMINA_WITH_CUDNN>)
