# Defines the public targets for the source tree, and sets lamina_has_<part> for cuda, cudnn and mpi.
include("${CMAKE_CURRENT_LIST_DIR}/download.cmake")

set(LAMINA_EIGEN_URL "https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz"
    CACHE STRING "Where Eigen is fetched from when it is not installed")
set(LAMINA_EIGEN_SHA256 "8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72"
    CACHE STRING "The checksum of that archive")
mark_as_advanced(LAMINA_EIGEN_URL LAMINA_EIGEN_SHA256)

set(lamina_headers "${PROJECT_SOURCE_DIR}/include")
set(lamina_sources "${PROJECT_SOURCE_DIR}/src")
set(lamina_is_installed OFF)
set(lamina_is_top_level ${PROJECT_IS_TOP_LEVEL})
set(lamina_wanted "")
if(LAMINA_WITH_CUDA)
  list(APPEND lamina_wanted cuda cudnn)
endif()
if(LAMINA_WITH_MPI)
  list(APPEND lamina_wanted mpi)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/package/targets.cmake")
if(NOT TARGET lamina::lamina)
  message(FATAL_ERROR "Lamina ${lamina_lacks_core}")
endif()

foreach(component cuda cudnn mpi)
  set(lamina_has_${component} OFF)
  if(TARGET lamina::${component})
    set(lamina_has_${component} ON)
  endif()
endforeach()
