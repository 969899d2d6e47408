add_executable(lamina_benchmark main.cpp)
target_link_libraries(lamina_benchmark PRIVATE lamina::lamina)
# The scaling benchmark is in the same program, so that each network is compiled once.
if(lamina_has_mpi)
  target_link_libraries(lamina_benchmark PRIVATE lamina::mpi)
endif()
target_compile_definitions(lamina_benchmark PRIVATE
  "LAMINA_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

add_executable(lamina_augmentation_benchmark augmentation.cpp)
target_link_libraries(lamina_augmentation_benchmark PRIVATE lamina::lamina)

if(UNIX)
  add_executable(lamina_readers_benchmark readers.cpp)
  target_link_libraries(lamina_readers_benchmark PRIVATE lamina::lamina)
  target_include_directories(lamina_readers_benchmark PRIVATE "${PROJECT_SOURCE_DIR}/tests")
endif()

add_library(lamina_kernels_check OBJECT kernels_check.cpp)
target_link_libraries(lamina_kernels_check PRIVATE lamina::lamina)
target_compile_options(lamina_kernels_check PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-O0>)

# For building.py, which runs the compiler by itself. Each file has one word a line.
separate_arguments(words NATIVE_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
lamina_write_flags(compiler.txt "${CMAKE_CXX_COMPILER}" ${words})
lamina_write_flags(compiler_name.txt ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION})
lamina_write_flags(link_flags.txt ${OpenMP_CXX_LIBRARIES})

if(NOT lamina_uses_nvcc)
  return()
endif()

# The same program for a GPU: lamina_benchmark_cuda, and lamina_benchmark_cudnn if cuDNN is found.
# nvcc needs a source of its own, because a file has one language in a folder.
file(CONFIGURE OUTPUT main.cu CONTENT "#include \"@CMAKE_CURRENT_SOURCE_DIR@/main.cpp\"\n" @ONLY)
add_custom_target(lamina_gpu_benchmarks)
foreach(backend cuda cudnn)
  if(lamina_has_${backend})
    set(target lamina_benchmark_${backend})
    add_executable(${target} "${CMAKE_CURRENT_BINARY_DIR}/main.cu")
    lamina_use_nvcc(${target} lamina::${backend})
    target_compile_definitions(${target} PRIVATE
      "LAMINA_COMPILER=\"nvcc ${CMAKE_CUDA_COMPILER_VERSION}\"")
    add_dependencies(lamina_gpu_benchmarks ${target})
  endif()
endforeach()
