# This file adds the tests of the presets `sanitize` and `tsan`, which set LAMINA_SANITIZER and the
# compiler's flags. It leaves out the tests that only compile, and every example but own_loop.
set_property(DIRECTORY "${PROJECT_SOURCE_DIR}/examples" PROPERTY EXCLUDE_FROM_ALL ON)

if(LAMINA_SANITIZER STREQUAL "thread")
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "The preset tsan needs Clang. Configure a new folder with CXX=clang++-19.")
  endif()
  # Only the shared runtime lets the tests replace operator new.
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}"
                          -print-file-name=libclang_rt.tsan-${CMAKE_SYSTEM_PROCESSOR}.so
                  OUTPUT_VARIABLE runtime)
  cmake_path(GET runtime PARENT_PATH runtime_folder)
  list(APPEND CMAKE_BUILD_RPATH "${runtime_folder}")
  link_libraries(-shared-libsan)

  # ThreadSanitizer runs only the test files that mention a thread.
  foreach(group IN LISTS cpu_groups ITEMS mpi)
    foreach(source IN LISTS ${group}_cpp)
      file(STRINGS "${source}" mention REGEX "[Tt]hread" LIMIT_COUNT 1)
      if(mention STREQUAL "")
        list(REMOVE_ITEM ${group}_cpp "${source}")
      endif()
    endforeach()
  endforeach()
endif()

target_sources(lamina_test_support PRIVATE sanitizers/options.cpp)
file(GLOB sanitizers_cpp CONFIGURE_DEPENDS sanitizers/*_test.cpp)
# Optimised sanitized code takes four times as long to compile, which only the kernels' tests repay.
# The linker keeps the first copy of a kernel, so the other tests then get the fast one too.
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/joined/backend.cpp"
                            PROPERTIES COMPILE_OPTIONS -O1)
list(REMOVE_ITEM cpu_groups backend)
add_suite(lamina_tests cpp backend ${cpu_groups} sanitizers)
target_link_libraries(lamina_tests PRIVATE lamina::lamina)
register_cases(lamina_tests "" unit)

# These tests plant a bug that the sanitizer must report, which proves that it is switched on.
lamina_add_program(faults sanitizers/faults.cpp sanitizers/options.cpp support/allocations.cpp)
target_include_directories(faults PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")

function(add_fault_test fault report)
  add_test(NAME sanitizers/finds_${fault} COMMAND faults ${fault})
  set_tests_properties(sanitizers/finds_${fault} PROPERTIES
    LABELS sanitizers PASS_REGULAR_EXPRESSION "${report}")
endfunction()

add_test(NAME sanitizers/accepts_correct_code COMMAND faults none)
set_tests_properties(sanitizers/accepts_correct_code PROPERTIES LABELS sanitizers)

if(LAMINA_SANITIZER STREQUAL "thread")
  add_fault_test(packet_race "ThreadSanitizer: data race")
  add_fault_test(memset_race "ThreadSanitizer: data race")
else()
  add_fault_test(packet_overrun "ERROR: AddressSanitizer")
  add_fault_test(leak "LeakSanitizer: detected memory leaks")
  add_fault_test(overflow "signed integer overflow")
  add_fault_test(short_packet_overrun "ERROR: AddressSanitizer")

  add_dependencies(lamina_tests own_loop)
  lamina_add_script_test(project/own_loop project/run_own_loop.cmake "FIXTURES=${fixtures}"
    "PROGRAM=$<TARGET_FILE:own_loop>" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/own_loop")
endif()

# The emulator checks accesses to device memory by itself. The groups chosen here let the sanitizers
# check the host's side of the CUDA back end, and the kernels' arithmetic.
if(lamina_has_cuda)
  list(FILTER cuda_groups INCLUDE REGEX "^(cuda|typed_layers|typed_train)$")
  set_source_files_properties(support/cuda/product.cpp
                              PROPERTIES COMPILE_OPTIONS "-O1;-fno-sanitize=all")
  include(emulated.cmake)
endif()
if(lamina_has_mpi AND mpi_cpp)
  include(mpi.cmake)
endif()
