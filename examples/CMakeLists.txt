# These are built from include/ as NAME, and from the single header as NAME_single_header.
foreach(name quickstart own_loop)
  lamina_add_program(${name} ${name}.cpp)

  add_executable(${name}_single_header ${name}.cpp)
  target_link_libraries(${name}_single_header
                        PRIVATE lamina::single_header lamina_warnings lamina_native)
  # clang-tidy would check a file once for each of its compile commands.
  set_target_properties(${name}_single_header PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# These take longer to compile, so they are built only from include/.
lamina_add_program(tutorial tutorial.cpp)
lamina_add_program(resnet18 resnet18.cpp)

find_package(CLI11 CONFIG QUIET)
if(LAMINA_WITH_STB AND LAMINA_STB_FOLDER AND CLI11_FOUND)
  lamina_add_program(fine_tune fine_tune.cpp)
  target_link_libraries(fine_tune PRIVATE CLI11::CLI11)
else()
  message(STATUS "Lamina: no stb_image or no CLI11, so no fine_tune example. "
                 "Install libstb-dev and libcli11-dev.")
endif()

if(lamina_has_mpi)
  lamina_add_program(cluster cluster.cpp)
  target_link_libraries(cluster PRIVATE lamina::mpi)
endif()

# The workloads of docs/examples.md. `all_workloads` builds them, and `all_cuda_workloads` builds
# them for the GPU.
add_custom_target(all_workloads)
if(lamina_uses_nvcc)
  add_custom_target(all_cuda_workloads)
endif()
if(CLI11_FOUND)
  add_library(example_flags STATIC EXCLUDE_FROM_ALL flags.cpp)
  target_compile_features(example_flags PRIVATE cxx_std_20)
  target_compile_options(example_flags PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)
  target_link_libraries(example_flags PRIVATE CLI11::CLI11 lamina_warnings)
else()
  message(STATUS "Lamina: no CLI11, so no mlp, lenet or other workload. Install libcli11-dev.")
endif()

# usage: add_workload(NAME [MPI] [CPU_ONLY])
# Builds NAME.cpp as NAME, and with nvcc as NAME_cuda too.
function(add_workload name)
  cmake_parse_arguments(PARSE_ARGV 1 is "MPI;CPU_ONLY" "" "")
  if(NOT CLI11_FOUND OR (is_MPI AND NOT lamina_has_mpi))
    return()
  endif()
  set(libraries example_flags)
  if(is_MPI)
    list(APPEND libraries lamina::mpi)
  endif()
  lamina_add_program(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${libraries})
  add_dependencies(all_workloads ${name})

  if(lamina_uses_nvcc AND NOT is_CPU_ONLY)
    file(CONFIGURE OUTPUT ${name}_cuda.cu
         CONTENT "#include \"@CMAKE_CURRENT_SOURCE_DIR@/@name@.cpp\"\n")
    add_executable(${name}_cuda "${CMAKE_CURRENT_BINARY_DIR}/${name}_cuda.cu")
    lamina_use_nvcc(${name}_cuda "lamina::cuda;${libraries}")
    add_dependencies(all_cuda_workloads ${name}_cuda)
  endif()
endfunction()

add_workload(mlp)
add_workload(lenet)
add_workload(classic_convnet)
add_workload(resnet)
add_workload(distributed_convnet MPI)
add_workload(parameter_server MPI)
add_workload(autoencoder_sweep MPI)
add_workload(dqn)
add_workload(fixed_point CPU_ONLY)
add_workload(transformer)

if(NOT lamina_uses_nvcc)
  return()
endif()

if(lamina_has_mpi)
  file(CONFIGURE OUTPUT cluster_cuda.cu CONTENT "#include \"@CMAKE_CURRENT_SOURCE_DIR@/cluster.cpp\"\n")
  add_executable(cluster_cuda "${CMAKE_CURRENT_BINARY_DIR}/cluster_cuda.cu")
  lamina_use_nvcc(cluster_cuda "lamina::cuda;lamina::mpi")
endif()

# quickstart_cuda is the quickstart with one change: Cuda in the model's type.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS quickstart.cpp)
file(READ quickstart.cpp on_cpu)
string(REPLACE "Shape<1, 28, 28>>;" "Shape<1, 28, 28>, Cuda>;" on_gpu "${on_cpu}")
if(on_gpu STREQUAL on_cpu)
  message(FATAL_ERROR "Found no model's type in examples/quickstart.cpp to put Cuda in.")
endif()
file(CONFIGURE OUTPUT quickstart_cuda.cu CONTENT "@on_gpu@" @ONLY)

add_executable(quickstart_cuda "${CMAKE_CURRENT_BINARY_DIR}/quickstart_cuda.cu")
lamina_use_nvcc(quickstart_cuda lamina::cuda)
add_executable(quickstart_cuda_single_header "${CMAKE_CURRENT_BINARY_DIR}/quickstart_cuda.cu")
lamina_use_nvcc(quickstart_cuda_single_header lamina::single_header_cuda)
