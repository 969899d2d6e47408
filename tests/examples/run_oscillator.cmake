# Checks that PROGRAM, the oscillator example, finds the exact solution only once it has trained.
cmake_minimum_required(VERSION 3.21)
set(typical_flag --steps)
include("${CMAKE_CURRENT_LIST_DIR}/expect.cmake")

expect(2 "--steps: it must be 0 or more" "${PROGRAM}" --steps -1)
expect(1 "error: --batch-size" "${PROGRAM}" --batch-size 0)
file(TOUCH "${SCRATCH}/taken")
expect(1 "error: [^\n]*--out" "${PROGRAM}" --steps 0 --out taken)

expect(0 "largest error" "${PROGRAM}" --steps 0 --out untrained)
string(REGEX MATCH "[0-9][0-9.e-]*" before "${output}")
expect(0 "largest error" "${PROGRAM}")
string(REGEX MATCH "[0-9][0-9.e-]*" after "${output}")
if(NOT (before GREATER 0.5 AND after LESS 0.01))
  message(FATAL_ERROR "The error should fall from over 0.5 to under 0.01: ${before}, ${after}.")
endif()

foreach(plot solution error)
  file(READ "${SCRATCH}/runs/oscillator/${plot}.svg" picture)
  if(NOT picture MATCHES "<svg.*</svg>")
    message(FATAL_ERROR "It should have drawn runs/oscillator/${plot}.svg.")
  endif()
endforeach()
