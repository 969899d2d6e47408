# Follows docs/tutorial.md, the PAGE, in the folder SCRATCH: makes its table, runs its PROGRAM, and
# then kills and resumes a second run.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")

# Runs a shell script, and sets `output` and `errors` to what it printed.
function(run_shell script)
  execute_process(COMMAND sh -c "${script}" "${PROGRAM}" WORKING_DIRECTORY "${SCRATCH}"
                  OUTPUT_VARIABLE output ERROR_VARIABLE errors COMMAND_ERROR_IS_FATAL ANY
                  ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE)
  set(output "${output}" PARENT_SCOPE)
  set(errors "${errors}" PARENT_SCOPE)
endfunction()

file(READ "${PAGE}" page)
if(NOT page MATCHES "\nawk -v rows=[0-9]+ ([^`]+)")
  message(FATAL_ERROR "${PAGE} has no awk command.")
endif()
run_shell("awk -v rows=50000 ${CMAKE_MATCH_1}")

run_shell([["$0"]])
if(NOT output MATCHES "^(Name.*)gradient error .*test accuracy ([0-9.]+)\n.*\nshort\nhit\nlong\n$")
  message(FATAL_ERROR "The three throws should be short, a hit and long.")
endif()
string(FIND "${page}" "${CMAKE_MATCH_1}" summary)
if(summary EQUAL -1 OR CMAKE_MATCH_2 LESS 0.95)
  message(FATAL_ERROR "The summary should be the page's, and the accuracy at least 0.95.")
endif()
file(SHA256 "${SCRATCH}/throws.safetensors" unbroken)

if(NOT page MATCHES "\n(printf [^\n]+ > new.csv)\n")
  message(FATAL_ERROR "${PAGE} has no command that writes new.csv.")
endif()
run_shell("${CMAKE_MATCH_1} && \"$0\" new.csv")
if(NOT output MATCHES "^short [01][.0-9]*\nhit [01][.0-9]*\nlong [01][.0-9]*\n$")
  message(FATAL_ERROR "The saved weights should find the same three classes in new.csv.")
endif()

# The second epoch's line comes after the first one's checkpoint.
run_shell([[
  rm -r run throws.safetensors
  mkfifo progress
  "$0" 2> progress &
  while read -r line; do
    case $line in "epoch 2/"*validation*) kill -9 $! ;; esac
  done < progress
  wait
]])
run_shell([["$0"]])
file(SHA256 "${SCRATCH}/throws.safetensors" resumed)
if(NOT errors MATCHES "^resumed after step " OR NOT resumed STREQUAL unbroken)
  message(FATAL_ERROR "The killed run should resume, and end with the unbroken run's weights.")
endif()
