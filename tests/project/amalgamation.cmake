# Checks the single header's generator on a small tree in SCRATCH, where one header is included
# from both branches of an #if and again after it.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(WRITE "${SCRATCH}/include/lamina/shared.hpp" [[
#pragma once
#include <cstddef>
constexpr std::size_t shared[] = {1, 2};  // A second copy would be a redefinition.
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

file(APPEND "${SCRATCH}/include/lamina/shared.hpp" "// A change.\n")
execute_process(COMMAND "${CMAKE_COMMAND}" -DCHECK=ON ${amalgamate}
                RESULT_VARIABLE status ERROR_VARIABLE message)
if(status EQUAL 0 OR NOT message MATCHES "scripts/amalgamate")
  message(FATAL_ERROR "The check did not report a stale single header: ${message}")
endif()
