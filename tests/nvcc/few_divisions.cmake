# Checks that the PTX files under FOLDER have no more 64-bit integer divisions than kernels. A GPU
# has no such instruction, so each one is a call that takes about a hundred.
cmake_minimum_required(VERSION 3.21)

file(GLOB files "${FOLDER}/*.ptx")
if(NOT files)
  message(FATAL_ERROR "There is no PTX in ${FOLDER}. Build all_nvcc_checks first.")
endif()
foreach(file IN LISTS files)
  file(STRINGS "${file}" kernels REGEX "\\.entry ")
  file(STRINGS "${file}" divisions REGEX "[ \t](div|rem)\\.[su]64[ \t]")
  list(LENGTH kernels kernel_count)
  list(LENGTH divisions division_count)
  message(STATUS "${kernel_count} kernels and ${division_count} divisions in ${file}")
  if(division_count GREATER kernel_count)
    message(FATAL_ERROR "Divide with IntDivisor or Divisor instead.")
  endif()
endforeach()
