# Checks the mpi component of a package that was made without MPI. LAUNCHER starts two ranks.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

package_lamina(install)
move_home("another home")

set(SOURCE "${here}/mpi/two_ranks.cpp")
write_consumer(mpi)
run_sample(build_with_prefix "${app}")
run("${app}" "${WRITE_STRIPES}" .)
run("${app}" "${LAUNCHER}" ${RANKS_FLAG} 2 build/my_program .)

if(NOT output MATCHES "rank 0 of 2: accuracy ([0-9.]+), loss ([^\n]+)\n")
  message(FATAL_ERROR "Rank 0 of 2 should report its accuracy and loss.")
endif()
string(FIND "${output}" "rank 1 of 2: accuracy ${CMAKE_MATCH_1}, loss ${CMAKE_MATCH_2}\n" other)
if(CMAKE_MATCH_1 LESS 0.95 OR other EQUAL -1)
  message(FATAL_ERROR "Both ranks should reach the same accuracy, of at least 0.95.")
endif()
clean_up()
