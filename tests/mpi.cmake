# This file adds the tests that run under mpirun, with all their ranks on this host. Each test has a
# time limit, because a bug in communication usually makes the ranks wait for ever.

set(folders ${MPI_CXX_INCLUDE_DIRS})
list(TRANSFORM folders PREPEND -isystem)
lamina_write_flags(mpi_flags.txt -DLAMINA_WITH_MPI -DOMPI_SKIP_MPICXX ${folders})

if(TARGET lamina_nccl AND TARGET lamina_emulator)
  system_folder_flags(nccl_flags "${lamina_nccl_folder}")
  list(APPEND nccl_flags -DLAMINA_WITH_NCCL)
  lamina_write_flags(nccl_flags.txt ${nccl_flags})
endif()

# These variables keep Open MPI on this host, and let it run as root and with more ranks than cores.
# Other launchers ignore them.
set(mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1
  OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_osc=^ucx
  OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1 ASAN_OPTIONS=detect_leaks=0)
# Open MPI's handler of SIGABRT allocates to print a backtrace, which ThreadSanitizer reports.
if(LAMINA_SANITIZER STREQUAL "thread")
  list(APPEND mpi_environment OMPI_MCA_opal_stacktrace_output=none)
endif()

# usage: limit_mpi_test(NAME TRANSPORT)
# Gives a test its time limit and environment. TRANSPORT is vader (shared memory) or tcp.
function(limit_mpi_test name transport)
  set_tests_properties(${name} PROPERTIES LABELS mpi TIMEOUT 180 PROCESSORS 2
    FAIL_REGULAR_EXPRESSION "No tests ran"
    ENVIRONMENT "${mpi_environment};OMPI_MCA_btl=self,${transport}")
endfunction()

# usage: add_mpi_test(NAME RANKS TRANSPORT TARGET ARGUMENT...)
function(add_mpi_test name ranks transport target)
  add_test(NAME mpi/${name} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${ranks}
                                    "$<TARGET_FILE:${target}>" ${ARGN})
  limit_mpi_test(mpi/${name} ${transport})
endfunction()

# A test case's tag says how many ranks it needs: [2], [3], or [any] number.
add_precompiled_suite(lamina_mpi_tests mpi)
target_link_libraries(lamina_mpi_tests PRIVATE lamina::mpi)
add_mpi_test(1_rank 1 vader lamina_mpi_tests "[any]")
foreach(ranks 2 3)
  add_mpi_test(${ranks}_ranks ${ranks} vader lamina_mpi_tests "[any],[${ranks}]")
endforeach()
add_mpi_test(4_ranks 4 vader lamina_mpi_tests "[any]")
add_mpi_test(over_tcp 2 tcp lamina_mpi_tests "[any]")
add_test(NAME mpi/without_mpirun COMMAND lamina_mpi_tests "[any]")
limit_mpi_test(mpi/without_mpirun vader)

if(NOT LAMINA_ALL_TESTS)
  return()
endif()

if(TARGET lamina_emulator AND LAMINA_EXTRA_TESTS)
  add_group(typed_mpi "${CMAKE_CURRENT_SOURCE_DIR}/mpi/policies_test.cpp"
                      "${CMAKE_CURRENT_SOURCE_DIR}/mpi/coupled_loss_test.cpp"
                      "${CMAKE_CURRENT_SOURCE_DIR}/mpi/function_loss_test.cpp")
  if(nccl_flags)
    list(APPEND typed_mpi_cpp "${CMAKE_CURRENT_SOURCE_DIR}/mpi/cuda/nccl_cases.cpp")
  endif()
  add_precompiled_suite(lamina_emulated_mpi_tests typed_mpi)
  target_sources(lamina_emulated_mpi_tests PRIVATE support/cuda/mpi/host_only.cpp)
  target_link_libraries(lamina_emulated_mpi_tests PRIVATE lamina::mpi lamina_emulator)
  add_mpi_test(emulated_staging 3 vader lamina_emulated_mpi_tests "[any]")
endif()

# The ranks above share the emulator's one GPU. With one each they use NCCL, which is a mock.
if(TARGET lamina_emulated_mpi_tests AND nccl_flags)
  target_sources(lamina_emulated_mpi_tests PRIVATE support/cuda/mpi/nccl.cpp)
  target_compile_options(lamina_emulated_mpi_tests PRIVATE ${nccl_flags})
  foreach(ranks 1 2 3)
    add_mpi_test(nccl_${ranks}_ranks ${ranks} vader lamina_emulated_mpi_tests "[any],[nccl]")
    list(APPEND nccl_tests mpi/nccl_${ranks}_ranks)
  endforeach()
  foreach(mishap nccl_reports_an_error nccl_never_finishes nccl_graph_fails_to_launch)
    lamina_add_script_test(mpi/${mishap} mpi/run_mishap.cmake "MISHAP=${mishap}"
      "LAUNCHER=${MPIEXEC_EXECUTABLE}" "PROGRAM=$<TARGET_FILE:lamina_emulated_mpi_tests>")
    limit_mpi_test(mpi/${mishap} vader)
    list(APPEND nccl_tests mpi/${mishap})
  endforeach()
  set_property(TEST ${nccl_tests} APPEND PROPERTY ENVIRONMENT LAMINA_EMULATOR_DEVICES=3)
endif()

# Each of these runs goes wrong on one rank, and must not leave the other ranks waiting.
lamina_add_precompiled_program(mpi_mishap MPI mpi/programs/mishap.cpp)
foreach(mishap uncaught caught_outside caught_inside cannot_write killed exits server_killed worker_leaves
               stalls worker_stalls)
  lamina_add_script_test(mpi/${mishap} mpi/run_mishap.cmake "MISHAP=${mishap}"
    "LAUNCHER=${MPIEXEC_EXECUTABLE}" "PROGRAM=$<TARGET_FILE:mpi_mishap>")
  limit_mpi_test(mpi/${mishap} vader)
endforeach()
foreach(run adopts threads patient wrong_thread)
  add_mpi_test(${run} 3 vader mpi_mishap ${run})
endforeach()
add_mpi_test(threads_of_one_rank 1 vader mpi_mishap threads)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND LAMINA_EXTRA_TESTS AND NOT LAMINA_SANITIZER)
  set(stripes "${CMAKE_CURRENT_BINARY_DIR}/scratch/cluster")
  add_test(NAME mpi/cluster_survives_kills COMMAND bash -c
    "mkdir -p \"$0\" && \"$1\" \"$0\" && exec bash \"$2\" \"$3\" \"$0\" 6 300" "${stripes}"
    "$<TARGET_FILE:write_stripes>" "${CMAKE_CURRENT_SOURCE_DIR}/mpi/kill_and_resume.sh"
    "$<TARGET_FILE:cluster>")
  limit_mpi_test(mpi/cluster_survives_kills vader)
endif()
