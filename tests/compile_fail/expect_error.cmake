# Checks that SOURCE fails to compile, with one short error that says the right thing.
# usage: cmake -D COMPILER=g++ -D FLAGS_FILE=build/release/library_flags.txt -D SOURCE=file.cpp
#              [-D MORE_FLAGS_FILE=build/release/emulator_flags.txt] [-D PRECOMPILED=file.hpp]
#              -P expect_error.cmake
#
# Comment lines in SOURCE say what is expected:
#   // error: TEXT    TEXT is on the error's own line; at least one is required
#   // shows: TEXT    TEXT is somewhere in the output
#   // flag: FLAG     the compiler also gets FLAG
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

function(fail reason)
  message(NOTICE "${raw_output}")
  message(FATAL_ERROR "${SOURCE}: ${reason}")
endfunction()

# Requires the text of each `// <kind>:` comment to be in `haystack`.
function(require_expected kind haystack place)
  string(REGEX MATCHALL "\n *// ${kind}: [^\n]+" comments "\n${source}")
  if(kind STREQUAL "error" AND NOT comments)
    fail("there is no `// error: TEXT` line.")
  endif()
  foreach(comment IN LISTS comments)
    string(REGEX REPLACE "^\n *// ${kind}: " "" expected "${comment}")
    string(FIND "${haystack}" "${expected}" position)
    if(position EQUAL -1)
      fail("${place} lacks `${expected}`.")
    endif()
  endforeach()
endfunction()

file(STRINGS "${FLAGS_FILE}" flags ENCODING UTF-8)
if(DEFINED MORE_FLAGS_FILE)
  file(STRINGS "${MORE_FLAGS_FILE}" more_flags ENCODING UTF-8)
  list(APPEND flags ${more_flags})
endif()
file(STRINGS "${SOURCE}" own_flags REGEX "^// flag: ")
list(TRANSFORM own_flags REPLACE "^// flag: " "")
list(APPEND flags ${own_flags})
set(ENV{LC_ALL} C)  # English messages and plain quotes
macro(compile)
  execute_process(
    COMMAND "${COMPILER}" ${flags} ${ARGN} -fsyntax-only -fdiagnostics-color=never "${SOURCE}"
    RESULT_VARIABLE status OUTPUT_VARIABLE raw_output ERROR_VARIABLE raw_output)
endmacro()

if(EXISTS "${PRECOMPILED}.gch" AND NOT DEFINED MORE_FLAGS_FILE AND NOT own_flags)
  compile(-include "${PRECOMPILED}")
  # If the output names the precompiled header, a user would see another chain of includes. Its lines
  # count towards the limit, so the source is compiled again without that header.
  if(raw_output MATCHES "/precompiled/|<command-line>")
    compile()
  endif()
else()
  compile()
endif()
if(status EQUAL 0)
  fail("it compiled.")
endif()

set(output "${raw_output}")
normalise(output)
file(READ "${SOURCE}" source)
normalise(source)

string(REGEX MATCHALL ":[0-9]+: (fatal )?error: [^\n]*" errors "${output}")
list(LENGTH errors error_count)
if(NOT error_count EQUAL 1)
  fail("there are ${error_count} errors, and should be one.")
endif()

require_expected(error "${errors}" "the error's line")
require_expected(shows "${output}" "the output")

string(REGEX MATCHALL "\n" line_ends "${output}")
list(LENGTH line_ends line_count)
if(line_count GREATER most_lines)
  fail("the output has ${line_count} lines, and may have ${most_lines}.")
endif()
