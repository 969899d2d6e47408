# Defines lamina::mpi, which adds the MPI policies.

# Lamina uses only MPI's C functions, so its own build turns the C++ bindings off. In another
# project, that choice is left to the project.
if(NOT TARGET MPI::MPI_CXX)
  if(lamina_is_top_level)
    set(MPI_CXX_SKIP_MPICXX ON)
  endif()
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(NOT TARGET MPI::MPI_CXX)
  set(lamina_lacks_mpi
      "needs MPI 3 or later. Install it (Debian and Ubuntu: libopenmpi-dev and openmpi-bin).")
  return()
endif()

lamina_add_component(mpi)
target_link_libraries(lamina_mpi_dependencies INTERFACE MPI::MPI_CXX)
target_compile_definitions(lamina_mpi_dependencies INTERFACE LAMINA_WITH_MPI)
