# Checks that in PROGRAM, the fixed_point example, wide words agree with float and narrow ones do
# not. LENET is the file that the lenet example's test saved.
cmake_minimum_required(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/expect.cmake")

expect(1 "error: [^\n]*Run the lenet example first" "${PROGRAM}")
set(run "${PROGRAM}" --weights "${LENET}" --limit 500)
expect(1 "error: [^\n]*nowhere[^\n]*--data" ${run} --data nowhere)

if(DEFINED ENV{LAMINA_FASHION_MNIST})
  list(APPEND run --data "$ENV{LAMINA_FASHION_MNIST}")
endif()
expect(0 "\nfloat +[6-9][0-9]\\.[0-9]+%" ${run})

# Sets `same` and `overflows` from one row of the table.
function(read_row scalar)
  if(NOT output MATCHES "\n${scalar} +[0-9]+ +[0-9.]+% +([0-9.]+)% +([0-9]+)\n")
    message(FATAL_ERROR "The table should have a row for ${scalar}.")
  endif()
  set(same ${CMAKE_MATCH_1} PARENT_SCOPE)
  set(overflows ${CMAKE_MATCH_2} PARENT_SCOPE)
endfunction()

read_row("Fixed<20, 12>")
if(same LESS 99.4 OR overflows GREATER 0)
  message(FATAL_ERROR "12 fraction bits should agree with float, and 20 bits should not overflow.")
endif()
read_row("Fixed<8, 4>")
if(same EQUAL 100 OR overflows EQUAL 0)
  message(FATAL_ERROR "8 bits should differ from float, and should overflow.")
endif()
