# Checks the single header's generator on a small tree in SCRATCH, where one header is included
# from both branches of an #if and again after it.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(WRITE "${SCRATCH}/include/lamina/core/version.hpp" [[
#define LAMINA_VERSION_MAJOR 1
#define LAMINA_VERSION_MINOR 20
#define LAMINA_VERSION_PATCH 3
]])
file(WRITE "${SCRATCH}/include/lamina/shared.hpp" [[
#pragma once
#include <cstddef>
constexpr std::size_t shared[] = {1, 2};  // A second copy would be a redefinition.
// What CMake or a locale could change: 3×3 @output@ ${output} "\n" [;
]])
file(WRITE "${SCRATCH}/include/lamina/lamina.hpp" [[
#pragma once
#if CHOICE == 1
#include "lamina/shared.hpp"
static_assert(shared[0] == 1);
#elif CHOICE == 2
#include "lamina/shared.hpp"
static_assert(shared[0] == 1);
#endif
#include "lamina/shared.hpp"
#include "lamina/shared.hpp"
static_assert(shared[1] == 2);
]])
file(WRITE "${SCRATCH}/user.cpp" "#include <lamina/lamina.hpp>\n")

set(amalgamate "-DROOT=${SCRATCH}" -P "${CMAKE_CURRENT_LIST_DIR}/../../cmake/amalgamate.cmake")
execute_process(COMMAND "${CMAKE_COMMAND}" ${amalgamate} COMMAND_ERROR_IS_FATAL ANY)
foreach(choice 1 2 3)
  execute_process(COMMAND "${COMPILER}" -std=c++20 -fsyntax-only -DCHOICE=${choice}
                          -Isingle_include user.cpp
                  WORKING_DIRECTORY "${SCRATCH}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()

set(result "${SCRATCH}/single_include/lamina/lamina.hpp")
file(READ "${result}" text)
string(FIND "${text}" [[3×3 @output@ ${output} "\n" [;]] kept)
if(NOT text MATCHES "^// Lamina 1\\.20\\.3 " OR kept EQUAL -1)
  message(FATAL_ERROR "It should start with the version, and keep every character:\n${text}")
endif()

# A checkout with Windows line endings gives the same bytes, in any locale.
file(SHA256 "${result}" expected)
file(GLOB_RECURSE headers "${SCRATCH}/include/*.hpp")
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(REPLACE "\n" "\r\n" text "${text}")
  file(WRITE "${header}" "${text}")
endforeach()
foreach(locale C C.UTF-8)
  file(REMOVE "${result}")
  execute_process(COMMAND "${CMAKE_COMMAND}" -E env LC_ALL=${locale} "${CMAKE_COMMAND}" ${amalgamate}
                  COMMAND_ERROR_IS_FATAL ANY)
  file(SHA256 "${result}" found)
  if(NOT found STREQUAL expected)
    message(FATAL_ERROR "With CRLF and the locale ${locale}, the single header has other bytes.")
  endif()
endforeach()

file(APPEND "${SCRATCH}/include/lamina/shared.hpp" "// A change.\n")
execute_process(COMMAND "${CMAKE_COMMAND}" -DCHECK=ON ${amalgamate}
                RESULT_VARIABLE status ERROR_VARIABLE message)
if(status EQUAL 0 OR NOT message MATCHES "scripts/amalgamate")
  message(FATAL_ERROR "The check did not report a stale single header: ${message}")
endif()
