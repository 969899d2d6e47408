# Checks how find_package answers requests that it can and cannot meet. Nothing is compiled.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

package_lamina(install)
file(COPY "${here}/finding/" DESTINATION "${app}")
set(configure cmake -S . -B build "-DCMAKE_PREFIX_PATH=$ENV{HOME}/opt/lamina" -DVERSION=${VERSION})
run("${app}" ${configure})
if(output MATCHES "Lamina:")
  message(FATAL_ERROR "A QUIET search should print nothing.")
endif()
expect_failure("component mpi needs MPI 3 or later.*libopenmpi-dev" "${app}"
               ${configure} -DREQUIRE=mpi)

file(REMOVE_RECURSE "$ENV{HOME}/opt/lamina/include")
expect_failure("Lamina has no headers in" "${app}" ${configure} -DREQUIRE=mpi)
clean_up()
