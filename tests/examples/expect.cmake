# The test of every example includes this file, which empties SCRATCH and checks PROGRAM's help text.
file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")

# usage: expect(STATUS PATTERN COMMAND...)
# Runs COMMAND, which must exit with STATUS. Sets `output` and `errors`, one of which must
# match PATTERN.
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

if(NOT DEFINED typical_flag)
  set(typical_flag --data)
endif()
expect(0 "Usage: .*${typical_flag}" "${PROGRAM}" --help)
expect(2 "--colour.*--help" "${PROGRAM}" --colour)
