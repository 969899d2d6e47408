# This file adds the tests that nvcc compiles. The target `all_gpu_tests` builds those that need a
# GPU, which are registered with CTest only if LAMINA_TEST_ON_GPU is on. The target `all_nvcc_checks`
# builds a slice of them, for the tests labelled `nvcc`, which need no GPU.
#
# Each test file is a program of its own, so that no translation unit grows with the suite. A file
# that does not compile, or a kernel that breaks its process, then does not affect the other files.
add_custom_target(all_gpu_tests)
if(LAMINA_TEST_ON_GPU)
  set_target_properties(all_gpu_tests PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()

# A stage of scripts/gpu-check builds the target stage_NAME, and runs the tests with that label.
add_custom_target(stage_quick)
add_custom_target(stage_tests)
add_custom_target(stage_sanitize)
add_dependencies(all_gpu_tests stage_quick stage_tests)

find_program(LAMINA_COMPUTE_SANITIZER compute-sanitizer HINTS "${CUDAToolkit_BIN_DIR}")

# usage: add_nvcc_program(TARGET LIBRARY SOURCES)
function(add_nvcc_program target library sources)
  join_sources(joined ${target}.cu ${sources})
  add_executable(${target} "${joined}")
  lamina_use_nvcc(${target} ${library})
endfunction()

# usage: add_catch_run(NAME LABELS COMMAND...)
# Registers a command that runs all the cases of a Catch2 program, so that CUDA starts only once.
function(add_catch_run name labels)
  if(LAMINA_TEST_ON_GPU)
    add_test(NAME ${name} COMMAND ${ARGN} --durations yes)
    set_tests_properties(${name} PROPERTIES LABELS "${labels}" ENVIRONMENT "${test_environment}"
                                            FAIL_REGULAR_EXPRESSION "No tests ran")
  endif()
endfunction()

# usage: add_sanitized_runs(TARGET NAME TOOL...)
function(add_sanitized_runs target name)
  if(NOT LAMINA_COMPUTE_SANITIZER)
    return()
  endif()
  add_dependencies(stage_sanitize ${target})
  foreach(tool IN LISTS ARGN)
    # Some tests make CUDA calls fail on purpose, so those failures are not findings.
    set(options --tool ${tool} --error-exitcode 99 --report-api-errors no)
    if(tool MATCHES "racecheck|synccheck")
      # These two tools check one kernel at a time, so they can skip the kernels of cuBLAS.
      list(APPEND options --kernel-name kns=lamina)
    endif()
    add_catch_run(${tool}/${name} stage_sanitize
                  "${LAMINA_COMPUTE_SANITIZER}" ${options} $<TARGET_FILE:${target}>)
  endforeach()
endfunction()

# usage: add_gpu_tests(PREFIX LIBRARY GROUP...)
# Makes FOLDER/NAME_test.cpp the target PREFIX_FOLDER_NAME and the test PREFIX/FOLDER/NAME.
function(add_gpu_tests prefix library)
  foreach(group IN LISTS ARGN)
    foreach(source IN LISTS ${group}_cu)
      string(REGEX REPLACE "^.*/([^/]+/[^/]+)_test\\.cpp$" "\\1" file "${source}")
      set(name ${prefix}/${file})
      string(REPLACE / _ target ${name})
      add_nvcc_program(${target} ${library} "${source}")
      target_link_libraries(${target} PRIVATE lamina_test_support)

      # The first stage tests the kernels, and one run that trains through a CUDA graph.
      set(stage stage_tests)
      if(name MATCHES "^gpu/(backend/.*|cuda/fashion_float)$")
        set(stage stage_quick)
      endif()
      add_dependencies(${stage} ${target})
      add_catch_run(${name} "gpu;${stage}" ${target})

      if(name MATCHES "^gpu/backend/")
        # With -lineinfo, compute-sanitizer can name the line of a finding.
        target_compile_options(${target} PRIVATE -lineinfo)
        add_sanitized_runs(${target} ${file} memcheck initcheck racecheck synccheck)
      elseif(name MATCHES "^gpu/ops/")
        add_sanitized_runs(${target} ${file} memcheck)
      endif()
    endforeach()
  endforeach()
endfunction()

add_dependencies(stage_quick quickstart_cuda write_stripes)
add_dependencies(stage_tests forward_cuda write_stripes)
add_gpu_tests(gpu lamina::cuda ${cuda_groups})
if(lamina_has_cudnn)
  add_gpu_tests(gpu_cudnn lamina::cudnn ${cudnn_groups})
endif()

foreach(source IN LISTS cuda_programs)
  cmake_path(GET source STEM name)
  add_nvcc_program(cuda_${name} lamina::cuda "${source}")
  add_dependencies(stage_tests cuda_${name})
  if(LAMINA_TEST_ON_GPU)
    add_quiet_test(gpu/programs/${name} cuda_${name} "gpu;stage_tests")
  endif()
endforeach()

if(LAMINA_TEST_ON_GPU)
  add_example_test(gpu/quickstart quickstart quickstart_cuda)
  set_tests_properties(gpu/quickstart PROPERTIES LABELS "gpu;stage_quick")
  add_example_test(gpu/forward forward forward_cuda)
  set_tests_properties(gpu/forward PROPERTIES LABELS "gpu;stage_tests")
  if(NOT lamina_has_cudnn)
    add_skipped_test(gpu_cudnn/all_cudnn_tests "gpu;stage_tests" "cuDNN was not found")
  endif()
  if(NOT LAMINA_COMPUTE_SANITIZER)
    add_skipped_test(compute_sanitizer/all_tools stage_sanitize "compute-sanitizer was not found")
  endif()
endif()

if(NOT LAMINA_CHECK_NVCC)
  return()
endif()

# nvcc rewrites host code too, so one program that it has compiled is run on the CPU.
add_nvcc_program(quickstart_nvcc lamina::cuda "${PROJECT_SOURCE_DIR}/examples/quickstart.cpp")
target_compile_options(quickstart_nvcc PRIVATE -Xcompiler=-O1)
add_example_test(nvcc/quickstart_on_the_cpu quickstart quickstart_nvcc)

lamina_add_script_test(nvcc/no_kernel_is_empty nvcc/kernels_store.cmake
  "FOLDER=${PROJECT_BINARY_DIR}/ptx")
lamina_add_script_test(nvcc/an_empty_kernel_is_found nvcc/planted_kernels.cmake
  "NVCC=${CMAKE_CUDA_COMPILER}" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/planted_kernels")
set_tests_properties(nvcc/quickstart_on_the_cpu nvcc/no_kernel_is_empty
  nvcc/an_empty_kernel_is_found PROPERTIES LABELS nvcc)

# The slice has the quickstart with the single header, the types that nvcc finds hardest to spell, and
# the tests of every kernel but the convolutions, which the quickstart uses.
add_custom_target(all_nvcc_checks ALL)
foreach(target quickstart_cuda_single_header gpu_cuda_shapes)
  if(TARGET ${target})
    add_dependencies(all_nvcc_checks ${target})
  endif()
endforeach()

# nvcc spends less time on each of the other kernels' tests than on the headers that they include, so
# ten of those files share a translation unit.
set(rest ${typed_backend_cu})
list(FILTER rest EXCLUDE REGEX "/convolution_test\\.cpp$")
set(number 0)
while(rest)
  list(SUBLIST rest 0 10 sources)
  list(REMOVE_ITEM rest ${sources})
  math(EXPR number "${number} + 1")
  add_nvcc_program(nvcc_kernels_${number} lamina::cuda "${sources}")
  target_link_libraries(nvcc_kernels_${number} PRIVATE lamina_test_support)
  add_dependencies(all_nvcc_checks nvcc_kernels_${number})
endwhile()

# This target builds everything that nvcc can compile, for scripts/test-slow.
add_custom_target(all_slow_nvcc_checks)
add_dependencies(all_slow_nvcc_checks all_nvcc_checks all_gpu_tests all_cuda_workloads
                 lamina_gpu_benchmarks lamina_single_header_nvcc_tests quickstart_nvcc write_stripes)
if(TARGET cluster_cuda)
  add_dependencies(all_slow_nvcc_checks cluster_cuda)
endif()
