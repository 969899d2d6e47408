# Runs the quickstart PROGRAM in the folder SCRATCH, on the data that WRITE_STRIPES makes.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")
execute_process(COMMAND ${EMULATOR} "${WRITE_STRIPES}" "${SCRATCH}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${EMULATOR} "${PROGRAM}" "${SCRATCH}" WORKING_DIRECTORY "${SCRATCH}"
                OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)

if(NOT output MATCHES "^test accuracy ([0-9.]+)\n$")
  message(FATAL_ERROR "Standard output should hold the test accuracy and nothing else.")
endif()
if(CMAKE_MATCH_1 LESS 0.95 OR CMAKE_MATCH_1 GREATER 1)
  message(FATAL_ERROR "The accuracy should be from 0.95 to 1. Guessing gives 0.1.")
endif()

file(SIZE "${SCRATCH}/fashion.safetensors" size)
math(EXPR parameter_bytes "207018 * 4")
if(size LESS parameter_bytes)
  message(FATAL_ERROR "The saved model has ${size} bytes, too few for its parameters.")
endif()
