# This file adds the tests that nvcc compiles. The target `all_gpu_tests` builds those that need a
# GPU, which are registered with CTest only if LAMINA_TEST_ON_GPU is on. The target `all_nvcc_checks`
# builds a slice of them, for the tests labelled `nvcc`, which need no GPU.
#
# nvcc spends longer on Lamina's headers than on most test files, so several files share a program.
# Each file still runs in a process of its own, so a kernel that breaks it affects no other file.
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
# Registers a command that runs many cases of a Catch2 program, so that CUDA starts only once.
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

# usage: add_gpu_program(TARGET PREFIX LIBRARY STAGE SOURCE...)
# Makes each source, FOLDER/NAME_test.cpp, the test PREFIX/FOLDER/NAME.
function(add_gpu_program target prefix library stage)
  add_nvcc_program(${target} ${library} "${ARGN}")
  target_link_libraries(${target} PRIVATE lamina_test_support)
  add_dependencies(${stage} ${target})
  foreach(source IN LISTS ARGN)
    string(REGEX REPLACE "^.*/([^/]+/[^/]+)_test\\.cpp$" "\\1" file "${source}")
    cmake_path(GET source STEM stem)
    add_catch_run(${prefix}/${file} "gpu;${stage}" ${target} --filenames-as-tags "[#${stem}]")
  endforeach()
  if(target MATCHES "^gpu_backend_")
    # With -lineinfo, compute-sanitizer can name the line of a finding.
    target_compile_options(${target} PRIVATE -lineinfo)
    add_sanitized_runs(${target} ${target} memcheck initcheck racecheck synccheck)
  elseif(target MATCHES "^gpu_ops_")
    add_sanitized_runs(${target} ${target} memcheck)
  endif()
endfunction()

# usage: add_gpu_tests(PREFIX LIBRARY GROUP...)
# Divides the files of each group among the programs PREFIX_GROUP_1, PREFIX_GROUP_2 and so on.
function(add_gpu_tests prefix library)
  set(most_files 6)
  foreach(group IN LISTS ARGN)
    string(REPLACE typed_ "" name ${group})
    set(stage stage_tests)
    if(name STREQUAL "backend")
      set(stage stage_quick)
    endif()
    # Two folders of a merged group may have files of the same name, which must not share a program.
    set(rest ${${group}_cu})
    set(number 0)
    while(rest)
      list(GET rest 0 first)
      cmake_path(GET first PARENT_PATH folder)
      set(sources "")
      foreach(source IN LISTS rest)
        cmake_path(IS_PREFIX folder "${source}" in_folder)
        if(in_folder)
          list(APPEND sources "${source}")
        endif()
      endforeach()
      list(LENGTH sources count)
      math(EXPR programs "(${count} + ${most_files} - 1) / ${most_files}")
      math(EXPR count "(${count} + ${programs} - 1) / ${programs}")
      list(SUBLIST sources 0 ${count} sources)
      list(REMOVE_ITEM rest ${sources})
      math(EXPR number "${number} + 1")
      add_gpu_program(${prefix}_${name}_${number} ${prefix} ${library} ${stage} ${sources})
    endwhile()
  endforeach()
endfunction()

add_dependencies(stage_quick quickstart_cuda write_stripes)
add_dependencies(stage_tests forward_cuda write_stripes)
add_gpu_tests(gpu lamina::cuda ${cuda_groups})
if(lamina_has_cudnn)
  add_gpu_tests(gpu lamina::cudnn ${cudnn_groups})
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
    add_skipped_test(gpu/all_cudnn_tests "gpu;stage_tests" "cuDNN was not found")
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
set(quickstart quickstart_cuda)
if(TARGET quickstart_cuda_single_header)
  set(quickstart quickstart_cuda_single_header)
endif()
lamina_add_script_test(nvcc/kernels_seldom_divide nvcc/few_divisions.cmake
  "FOLDER=${PROJECT_BINARY_DIR}/ptx/${quickstart}")
set_tests_properties(nvcc/quickstart_on_the_cpu nvcc/no_kernel_is_empty
  nvcc/an_empty_kernel_is_found nvcc/kernels_seldom_divide PROPERTIES LABELS nvcc)

# The slice has the quickstart with the single header, the types that nvcc finds hardest to spell, and
# the tests of every kernel but the convolutions, which the quickstart uses.
add_custom_target(all_nvcc_checks ALL)
add_dependencies(all_nvcc_checks ${quickstart})
if(cuda IN_LIST cuda_groups)
  add_nvcc_program(nvcc_shapes lamina::cuda "${CMAKE_CURRENT_SOURCE_DIR}/cuda/shapes_test.cpp")
  target_link_libraries(nvcc_shapes PRIVATE lamina_test_support)
  add_dependencies(all_nvcc_checks nvcc_shapes)
endif()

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
