# What the tests of all the examples start with: an empty SCRATCH, and PROGRAM's help.
file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")

# usage: expect(STATUS PATTERN COMMAND...)
# Sets `output` and `errors`, one of which must match.
function(expect wanted pattern)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${SCRATCH}" RESULT_VARIABLE status
                  OUTPUT_VARIABLE output ERROR_VARIABLE errors
                  ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE)
  if(NOT status STREQUAL wanted OR NOT "${output}${errors}" MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN} should print \"${pattern}\" and end with ${wanted}: ${status}")
  endif()
  set(output "${output}" PARENT_SCOPE)
  set(errors "${errors}" PARENT_SCOPE)
endfunction()

expect(0 "Usage: .*--data" "${PROGRAM}" --help)
expect(2 "--colour.*--help" "${PROGRAM}" --colour)
