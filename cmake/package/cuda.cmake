# Defines lamina::cuda, which adds the CUDA backend to the CUDA sources of a target. The CUDA
# language is not enabled here, since only the program's project can do that.
find_package(CUDAToolkit 12 QUIET)
if(NOT (CUDAToolkit_FOUND AND TARGET CUDA::cublas))
  set(lamina_lacks_cuda
      "needs the CUDA toolkit, 12 or later, with cuBLAS. CUDAToolkit_ROOT can name its folder.")
  return()
endif()
message(STATUS "Lamina: using CUDA ${CUDAToolkit_VERSION}")

# CMake adds the CUDA runtime to whatever has a CUDA source, as CUDA_RUNTIME_LIBRARY asks.
lamina_add_component(cuda)
target_link_libraries(lamina_cuda_dependencies INTERFACE CUDA::cublas CUDA::cublasLt)
target_compile_definitions(lamina_cuda_dependencies
                           INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:LAMINA_WITH_CUDA>)

# By default nvcc only warns if device code calls a host function, and leaves the kernel empty. The
# second flag makes that an error.
set(flags --expt-relaxed-constexpr --Werror=cross-execution-space-call)
target_compile_options(lamina_cuda_dependencies INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

# nvcc hides that error in system headers. A compiler's own include folders are always system
# folders, even if the command line names them with -I.
if(lamina_headers IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  message(WARNING "Lamina is in ${lamina_headers}, where nvcc takes it for a system header. A "
                  "functor of yours that calls a host function will then give an empty kernel and "
                  "no error. For CUDA, install Lamina in a prefix of its own.")
endif()

# CUDA sources take the target's C++ standard, but an older CMake does not know nvcc's flag for 20.
# This function supplies the flag at the end of the configuration, if the project has enabled CUDA
# by then.
function(lamina_name_cuda_20_flag)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if("CUDA" IN_LIST languages)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  endif()
endfunction()
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25.2)
  target_compile_features(lamina_cuda_dependencies INTERFACE cuda_std_20)
else()
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL lamina_name_cuda_20_flag)
endif()
