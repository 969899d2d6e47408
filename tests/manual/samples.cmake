# Checks that the C++ which a page shows stands in a source that the tests compile.
# usage: cmake -D PAGE=docs/tensors.md -P tests/manual/samples.cmake
#
# The source is tests/manual/NAME.cpp for NAME.md, unless the line above a block names another, as in
# <!-- source: examples/quickstart.cpp -->. Each paragraph of a block is looked for by itself, without
# its spaces and comments, so declarations and statements may stand in different scopes.
#
# C++ text is never put in a CMake list, where semicolons and brackets have meanings.
cmake_minimum_required(VERSION 3.21)

cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../..")

function(without_layout result code)
  string(REGEX REPLACE "(^|[ \n])//[^\n]*" "" code "${code}")
  string(REGEX REPLACE "[ \r\n]+" "" code "${code}")
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

# Moves the text before `separator` from the variable `from` to `result`, and drops the separator.
function(take_until result from separator)
  set(text "${${from}}${separator}")
  string(FIND "${text}" "${separator}" length)
  string(SUBSTRING "${text}" 0 ${length} taken)
  string(LENGTH "${taken}${separator}" used)
  string(LENGTH "${${from}}" total)
  set(left "")
  if(used LESS total)
    string(SUBSTRING "${${from}}" ${used} -1 left)
  endif()
  set(${result} "${taken}" PARENT_SCOPE)
  set(${from} "${left}" PARENT_SCOPE)
endfunction()

function(check_block block source)
  if(NOT EXISTS "${root}/${source}")
    message(FATAL_ERROR "${PAGE} shows C++, but ${source} does not exist.")
  endif()
  file(READ "${root}/${source}" compiled)
  without_layout(compiled "${compiled}")
  while(NOT block STREQUAL "")
    take_until(paragraph block "\n\n")
    without_layout(shown "${paragraph}")
    string(FIND "${compiled}" "${shown}" found)
    if(found EQUAL -1)
      message(NOTICE "${paragraph}")
      message(SEND_ERROR "That code of ${PAGE} is not in ${source}.")
    endif()
  endwhile()
endfunction()

cmake_path(GET PAGE STEM name)
string(TOLOWER "${name}" name)
file(READ "${PAGE}" rest)
if(rest MATCHES "```(c|cc|cxx|c\\+\\+|cuda|C\\+\\+)\n")
  message(FATAL_ERROR "${PAGE} marks a block as ${CMAKE_MATCH_1}. Write cpp, so that it is checked.")
endif()

take_until(prose rest "```cpp\n")
while(NOT rest STREQUAL "")
  set(source "tests/manual/${name}.cpp")
  if(prose MATCHES "<!-- source: ([^ ]+) -->[ \n]*$")
    set(source "${CMAKE_MATCH_1}")
  endif()
  take_until(block rest "```")
  check_block("${block}" "${source}")
  take_until(prose rest "```cpp\n")
endwhile()
