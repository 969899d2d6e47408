# Checks that SOURCE fails to compile, with one short error that says the right thing.
# usage: cmake -D COMPILER=g++ -D FLAGS_FILE=build/release/library_flags.txt -D SOURCE=file.cpp
#              [-D MORE_FLAGS_FILE=build/release/emulator_flags.txt] [-D PRECOMPILED=file.hpp]
#              -P expect_error.cmake
#
# Comment lines in SOURCE say what is expected:
#   // error: TEXT    TEXT is on the error's own line; at least one is required
#   // shows: TEXT    TEXT is somewhere in the output
#   // flag: FLAG     the compiler also gets FLAG
#
# PRECOMPILED is a precompiled header that includes lamina.hpp. SOURCE is first compiled with it, which
# gives the error that a user of lamina.hpp would see. If that is not as expected, SOURCE is compiled
# as it is written, and only that result counts.
cmake_minimum_required(VERSION 3.21)

set(most_lines 25)

# Evens out how compilers spell types, and replaces the characters that CMake's lists treat
# specially. Both the output and the expected text go through it.
function(normalise variable)
  string(REGEX REPLACE "lamina::(isa_[a-z0-9_]+::)?" "" text "${${variable}}")
  while(text MATCHES "> >")
    string(REPLACE "> >" ">>" text "${text}")
  endwhile()
  string(REPLACE ";" "," text "${text}")
  string(REPLACE "[" "(" text "${text}")
  string(REPLACE "]" ")" text "${text}")
  string(REPLACE "\\" "/" text "${text}")
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# Adds to `faults` if the text of some `// <kind>:` comment is not in `haystack`.
function(require_expected kind haystack place)
  string(REGEX MATCHALL "\n *// ${kind}: [^\n]+" comments "\n${source}")
  if(kind STREQUAL "error" AND NOT comments)
    list(APPEND faults "there is no `// error: TEXT` line.")
  endif()
  foreach(comment IN LISTS comments)
    string(REGEX REPLACE "^\n *// ${kind}: " "" expected "${comment}")
    string(FIND "${haystack}" "${expected}" position)
    if(position EQUAL -1)
      list(APPEND faults "${place} lacks `${expected}`.")
    endif()
  endforeach()
  set(faults "${faults}" PARENT_SCOPE)
endfunction()

# usage: compile_and_judge([FLAG...])
# Sets `raw_output` to what the compiler printed, and `faults` to the list of what is wrong with it.
function(compile_and_judge)
  execute_process(
    COMMAND "${COMPILER}" ${flags} ${ARGN} -fsyntax-only -fdiagnostics-color=never "${SOURCE}"
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  set(raw_output "${output}" PARENT_SCOPE)
  normalise(output)
  set(faults "")
  if(status EQUAL 0)
    list(APPEND faults "it compiled.")
  endif()

  string(REGEX MATCHALL ":[0-9]+: (fatal )?error: [^\n]*" errors "${output}")
  list(LENGTH errors error_count)
  if(NOT error_count EQUAL 1)
    list(APPEND faults "there are ${error_count} errors, and should be one.")
  endif()

  require_expected(error "${errors}" "the error's line")
  require_expected(shows "${output}" "the output")

  string(REGEX MATCHALL "\n" line_ends "${output}")
  list(LENGTH line_ends line_count)
  if(line_count GREATER most_lines)
    list(APPEND faults "the output has ${line_count} lines, and may have ${most_lines}.")
  endif()
  set(faults "${faults}" PARENT_SCOPE)
endfunction()

# Sets `result` to whether the precompiled header exists, and is newer than every header of Lamina.
function(precompiled_is_current result)
  set(${result} OFF PARENT_SCOPE)
  file(GLOB_RECURSE headers "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../include/*.hpp")
  foreach(header IN LISTS headers)
    # This is also true if the precompiled header is missing.
    if("${header}" IS_NEWER_THAN "${PRECOMPILED}.gch")
      return()
    endif()
  endforeach()
  set(${result} ON PARENT_SCOPE)
endfunction()

file(READ "${SOURCE}" source)
normalise(source)
file(STRINGS "${FLAGS_FILE}" flags ENCODING UTF-8)
if(DEFINED MORE_FLAGS_FILE)
  file(STRINGS "${MORE_FLAGS_FILE}" more_flags ENCODING UTF-8)
  list(APPEND flags ${more_flags})
endif()
file(STRINGS "${SOURCE}" own_flags REGEX "^// flag: ")
list(TRANSFORM own_flags REPLACE "^// flag: " "")
list(APPEND flags ${own_flags})
set(ENV{LC_ALL} C)  # English messages and plain quotes

precompiled_is_current(is_current)
if(is_current AND NOT DEFINED MORE_FLAGS_FILE AND NOT own_flags)
  # g++ forgets the pragmas of a precompiled header, which silence this warning about SIMD types.
  compile_and_judge(-include "${PRECOMPILED}" -Wno-ignored-attributes)
  if(faults STREQUAL "")
    return()
  endif()
  message(STATUS "Compiling again without the precompiled header, with which ${faults}")
endif()

compile_and_judge()
if(NOT faults STREQUAL "")
  list(GET faults 0 fault)
  message(NOTICE "${raw_output}")
  message(FATAL_ERROR "${SOURCE}: ${fault}")
endif()
