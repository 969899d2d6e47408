# Checks that PROGRAM, the dqn example, cannot balance the pole until it has learnt to.
cmake_minimum_required(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/expect.cmake")

expect(2 "--steps: it must be 0 or more" "${PROGRAM}" --steps -1)
expect(1 "error: --batch-size" "${PROGRAM}" --batch-size 0)
expect(0 "0 of 3 seeds reached 195.*ignores --data" "${PROGRAM}" --seeds 3 --steps 0 --data any)
expect(0 "[3-5] of 5 seeds reached 195" "${PROGRAM}")
