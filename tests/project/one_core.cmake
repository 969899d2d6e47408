# Checks the thread count that PROGRAM prints when TASKSET confines it to one core.
cmake_minimum_required(VERSION 3.21)

# Core 0 may be outside this process's own mask.
file(STRINGS /proc/self/status allowed REGEX "^Cpus_allowed_list:")
string(REGEX MATCH "[0-9]+" core "${allowed}")

function(require_threads expected)
  execute_process(COMMAND "${TASKSET}" -c ${core} "${PROGRAM}"
                  OUTPUT_VARIABLE count OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  if(NOT count EQUAL expected)
    message(FATAL_ERROR "With OMP_NUM_THREADS='$ENV{OMP_NUM_THREADS}' on one core there are "
                        "${count} threads, and should be ${expected}.")
  endif()
endfunction()

unset(ENV{OMP_NUM_THREADS})
require_threads(1)
set(ENV{OMP_NUM_THREADS} 2)
require_threads(2)
# OpenMP allows a count for each level of nesting.
set(ENV{OMP_NUM_THREADS} 3,2)
require_threads(3)
foreach(no_count 0 -4 many)
  set(ENV{OMP_NUM_THREADS} ${no_count})
  require_threads(1)
endforeach()
