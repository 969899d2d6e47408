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

add_executable(lamina_checkpoints_benchmark checkpoints.cpp)
target_link_libraries(lamina_checkpoints_benchmark PRIVATE lamina::lamina)

add_executable(lamina_chain_benchmark chain.cpp)
target_link_libraries(lamina_chain_benchmark PRIVATE lamina::lamina)

add_executable(lamina_peaks_benchmark peaks.cpp)
target_link_libraries(lamina_peaks_benchmark PRIVATE lamina::lamina)

if(UNIX)
  add_executable(lamina_readers_benchmark readers.cpp)
  target_link_libraries(lamina_readers_benchmark PRIVATE lamina::lamina)
  target_include_directories(lamina_readers_benchmark PRIVATE "${PROJECT_SOURCE_DIR}/tests")
endif()

# published.py compiles these by itself, so the targets serve only the lint and scripts/test-slow.
foreach(name lengths minilm predictors resnet smollm2)
  add_executable(lamina_${name}_benchmark published/${name}.cpp)
  target_link_libraries(lamina_${name}_benchmark PRIVATE lamina::lamina)
  target_include_directories(lamina_${name}_benchmark
                             PRIVATE . "${PROJECT_BINARY_DIR}/examples/published")
endforeach()

add_library(lamina_kernels_check OBJECT kernels_check.cpp)
target_link_libraries(lamina_kernels_check PRIVATE lamina::lamina)
target_compile_options(lamina_kernels_check PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-O0>)

# For building.py, which runs the compiler by itself. Each file has one word a line.
separate_arguments(words NATIVE_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
lamina_write_flags(compiler.txt "${CMAKE_CXX_COMPILER}" ${words})
lamina_write_flags(compiler_name.txt ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION})

if(NOT lamina_uses_nvcc)
  return()
endif()

# gpu/worker.cpp is built once for each workload, so that they compile side by side. The host only
# replays a graph, which is no faster with -O3.
add_custom_target(lamina_gpu_benchmarks)
string(REPLACE -O3 -O1 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
find_package(CUDAToolkit QUIET)
foreach(workload tiny=Tiny mlp=Mlp wide=Wide lenet=LeNet convnet=ConvNet resnet20=ResNet20
        resnet18=ResNet18 transformer=Transformer encoder=LargeEncoder lstm=Lstm se=SqueezeExcite
        vae=Vae poisson=Poisson)
  string(REPLACE = ";" workload ${workload})
  list(POP_FRONT workload name type)
  set(target benchmark_cuda_${name})
  # nvcc needs a source of its own, because a file has one language in a folder.
  file(CONFIGURE OUTPUT ${target}.cu
       CONTENT "#include \"@CMAKE_CURRENT_SOURCE_DIR@/gpu/worker.cpp\"\n" @ONLY)
  add_executable(${target} "${CMAKE_CURRENT_BINARY_DIR}/${target}.cu")
  lamina_use_nvcc(${target} lamina::cuda)
  if(TARGET CUDA::cupti)
    target_link_libraries(${target} PRIVATE CUDA::cupti)
    target_compile_definitions(${target} PRIVATE LAMINA_HAS_CUPTI)
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY gpu)
  target_compile_definitions(${target} PRIVATE LAMINA_WORKLOAD=${type})
  add_dependencies(lamina_gpu_benchmarks ${target})
endforeach()
