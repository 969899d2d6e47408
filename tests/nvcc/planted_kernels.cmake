# Checks that kernels_store.cmake reports the empty kernels of planted_kernels.cu, and no others.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")
execute_process(COMMAND "${NVCC}" -w -arch=sm_90 -ptx "${CMAKE_CURRENT_LIST_DIR}/planted_kernels.cu"
                WORKING_DIRECTORY "${SCRATCH}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${SCRATCH}"
                        -P "${CMAKE_CURRENT_LIST_DIR}/kernels_store.cmake"
                RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_QUIET)

if(status EQUAL 0)
  message(FATAL_ERROR "The check passed:\n${output}")
endif()
foreach(expected "bad_host_call" "bad_shared_only" "5 kernels, 2 empty")
  if(NOT output MATCHES "${expected}")
    message(FATAL_ERROR "The report lacks `${expected}`:\n${output}")
  endif()
endforeach()
