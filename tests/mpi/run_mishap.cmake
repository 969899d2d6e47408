# Runs a program such as programs/mishap.cpp on three ranks. The job must fail within 5 s of the
# mishap, with the message that the program announces.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND "${LAUNCHER}" -n 3 "${PROGRAM}" ${MISHAP} TIMEOUT 60
                RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors)
string(TIMESTAMP now "%s" UTC)
if(NOT output MATCHES "mishap at ([0-9]+), expect <([^>]*)>")
  message(FATAL_ERROR "The mishap did not happen:\n${output}${errors}")
endif()
math(EXPR seconds "${now} - ${CMAKE_MATCH_1}")
string(FIND "${errors}" "${CMAKE_MATCH_2}" position)
if(NOT status MATCHES "^[1-9][0-9]*$" OR seconds GREATER_EQUAL 5 OR position EQUAL -1
   OR errors MATCHES "SUMMARY: [A-Za-z]+Sanitizer")
  message(FATAL_ERROR "The job ended with `${status}` after ${seconds} s:\n${output}${errors}")
endif()
