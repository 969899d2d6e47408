# The tests that nvcc compiles. `all_gpu_tests` builds those that need a GPU. It has the suites,
# and CTest knows any of them, only with LAMINA_TEST_ON_GPU. `all_nvcc_checks` builds everything for
# the tests labelled `nvcc`, which need none.
add_custom_target(all_gpu_tests)
if(LAMINA_TEST_ON_GPU)
  set_target_properties(all_gpu_tests PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()

# usage: add_gpu_suite(TARGET LIBRARY PREFIX GROUP...)
function(add_gpu_suite target library prefix)
  add_suite(${target} cu ${ARGN})
  lamina_use_nvcc(${target} ${library})
  if(LAMINA_TEST_ON_GPU)
    add_dependencies(all_gpu_tests ${target})
    register_cases(${target} "${prefix}" gpu)
  endif()
endfunction()

# usage: add_nvcc_program(TARGET LIBRARY SOURCE)
function(add_nvcc_program target library source)
  join_sources(joined ${target}.cu "${source}")
  add_executable(${target} "${joined}")
  lamina_use_nvcc(${target} ${library})
endfunction()

if(cuda_groups)
  add_gpu_suite(lamina_cuda_tests lamina::cuda "gpu/" ${cuda_groups})
endif()
if(cudnn_groups AND lamina_has_cudnn)
  add_gpu_suite(lamina_cudnn_tests lamina::cudnn "gpu_cudnn/" ${cudnn_groups})
endif()

foreach(source IN LISTS cuda_programs)
  cmake_path(GET source STEM name)
  add_nvcc_program(cuda_${name} lamina::cuda "${source}")
  add_dependencies(all_gpu_tests cuda_${name})
  if(LAMINA_TEST_ON_GPU)
    add_quiet_test(gpu/programs/${name} cuda_${name} gpu)
  endif()
endforeach()

add_dependencies(all_gpu_tests quickstart_cuda write_stripes)
if(LAMINA_TEST_ON_GPU)
  add_example_test(gpu/quickstart quickstart quickstart_cuda)
  set_tests_properties(gpu/quickstart PROPERTIES LABELS gpu)
endif()

if(NOT LAMINA_CHECK_NVCC)
  return()
endif()

# nvcc rewrites host code too, so a program that it compiled is run, on the CPU.
add_nvcc_program(quickstart_nvcc lamina::cuda "${PROJECT_SOURCE_DIR}/examples/quickstart.cpp")
target_compile_options(quickstart_nvcc PRIVATE -Xcompiler=-O1)
add_example_test(nvcc/quickstart_on_the_cpu quickstart quickstart_nvcc)

lamina_add_script_test(nvcc/no_kernel_is_empty nvcc/kernels_store.cmake
  "FOLDER=${PROJECT_BINARY_DIR}/ptx")
lamina_add_script_test(nvcc/an_empty_kernel_is_found nvcc/planted_kernels.cmake
  "NVCC=${CMAKE_CUDA_COMPILER}" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/planted_kernels")
set_tests_properties(nvcc/quickstart_on_the_cpu nvcc/no_kernel_is_empty
  nvcc/an_empty_kernel_is_found PROPERTIES LABELS nvcc)

add_custom_target(all_nvcc_checks ALL)
add_dependencies(all_nvcc_checks all_gpu_tests lamina_single_header_nvcc_tests
                 quickstart_cuda_single_header quickstart_nvcc)
foreach(target lamina_cuda_tests cluster_cuda)
  if(TARGET ${target})
    add_dependencies(all_nvcc_checks ${target})
  endif()
endforeach()

# What scripts/test-slow builds as well.
add_custom_target(all_slow_nvcc_checks)
add_dependencies(all_slow_nvcc_checks all_cuda_workloads lamina_benchmark_cuda)
if(TARGET lamina_cudnn_tests)
  add_dependencies(all_slow_nvcc_checks lamina_cudnn_tests)
endif()
