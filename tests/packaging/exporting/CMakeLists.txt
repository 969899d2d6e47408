# A user's library. The test writes manual.cmake and my_library-config.cmake from the manual.
cmake_minimum_required(VERSION 3.21)
project(my_library LANGUAGES CXX)

set(LAMINA_WITH_CUDA OFF)
set(LAMINA_WITH_MPI OFF)
add_library(my_library STATIC library.cpp)
include(manual.cmake)

if(TARGET lamina::cuda OR TARGET lamina::mpi)
  message(FATAL_ERROR "The options that were set before add_subdirectory had no effect.")
endif()
