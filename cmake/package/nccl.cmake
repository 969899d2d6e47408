# Adds NCCL to lamina::mpi if it is found. Only the CUDA sources of a target use it.
if(LAMINA_NCCL_ROOT)
  set(places PATHS "${LAMINA_NCCL_ROOT}" PATH_SUFFIXES include lib lib64 NO_DEFAULT_PATH)
else()
  # An earlier find_package(lamina) may have defined lamina::cuda, and has left no variables.
  find_package(CUDAToolkit QUIET)
  set(places HINTS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_DIR}")
endif()
find_path(lamina_nccl_folder nccl.h ${places} NO_CACHE)
# The Python package has the library only under its versioned name.
find_library(lamina_nccl_library NAMES nccl libnccl.so.2 ${places} NO_CACHE)
if(NOT (lamina_nccl_folder AND lamina_nccl_library))
  if(LAMINA_NCCL_ROOT)
    message(FATAL_ERROR "LAMINA_NCCL_ROOT is ${LAMINA_NCCL_ROOT}, which should hold include/nccl.h "
                        "and the NCCL library in lib/.")
  endif()
  message(STATUS "Lamina: found no NCCL, so MPI will carry a GPU's gradients through the host")
  return()
endif()
message(STATUS "Lamina: using NCCL from ${lamina_nccl_library}")

# With --as-needed, a program that never calls NCCL does not load it.
add_library(lamina_nccl INTERFACE IMPORTED ${lamina_scope})
target_link_libraries(lamina_nccl INTERFACE
                      -Wl,--push-state,--as-needed "${lamina_nccl_library}" -Wl,--pop-state)
target_include_directories(lamina_nccl INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${lamina_nccl_folder}>")
target_compile_definitions(lamina_nccl INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:LAMINA_WITH_NCCL>)
target_link_libraries(lamina_mpi_dependencies INTERFACE lamina_nccl)
