# This file arranges the tests for scripts/lint. clang-tidy spends half a minute on the library's
# headers in every translation unit, so all the test files are joined into two units. The targets
# here are never built, and only give those units their compile commands.

# usage: add_lint_unit(NAME SOURCE...)
function(add_lint_unit name)
  join_sources(joined lint/${name}.cpp ${ARGN})
  add_library(lint_${name} OBJECT EXCLUDE_FROM_ALL "${joined}")
  target_link_libraries(lint_${name} PRIVATE lamina::lamina lamina_test_support)
endfunction()

set(sources "")
foreach(group IN LISTS cpu_groups)
  list(APPEND sources ${${group}_cpp})
endforeach()
list(APPEND sources "${CMAKE_CURRENT_SOURCE_DIR}/support/recording.cpp")
if(TARGET lamina_mpi_tests)
  add_lint_unit(cpu ${sources} ${mpi_cpp})
  target_link_libraries(lint_cpu PRIVATE lamina::mpi)
else()
  add_lint_unit(cpu ${sources})
endif()

# The first unit instantiates the CPU's kernels and the planner. The declarations in precompiled.hpp
# keep the second from instantiating them again.
set(sources "${PROJECT_SOURCE_DIR}/src/precompiled.hpp" ${cuda_cpp})
if(TARGET lamina_emulated_cudnn_tests)
  add_lint_unit(cuda ${sources} ${cudnn_cpp})
  target_link_libraries(lint_cuda PRIVATE lamina_emulator)
  target_compile_options(lint_cuda PRIVATE ${cudnn_flags})
elseif(TARGET lamina_emulator)
  add_lint_unit(cuda ${sources})
  target_link_libraries(lint_cuda PRIVATE lamina_emulator)
endif()
