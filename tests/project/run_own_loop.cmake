# Runs the own_loop PROGRAM in the folder SCRATCH, on PyTorch's files in FIXTURES.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
file(MAKE_DIRECTORY "${SCRATCH}")

# Trains from `weights`, saves to `trained`, and sets `result` to the loss of the first step.
function(train weights trained result)
  execute_process(COMMAND ${EMULATOR} "${PROGRAM}" "${weights}"
                          "${FIXTURES}/own_loop_batch.safetensors" "${trained}"
                  OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
  set(number "[0-9][0-9.e+-]*")  # neither nan nor inf
  set(losses "loss (${number})\nloss ${number}\nloss ${number}\n")
  if(NOT output MATCHES "^${losses}[1-9][0-9]* rows, first logit -?${number}\n$")
    message(FATAL_ERROR "The output should be three finite losses and a finite logit.")
  endif()
  set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

train("${FIXTURES}/own_loop_weights.safetensors" "${SCRATCH}/once.safetensors" before)
train("${SCRATCH}/once.safetensors" "${SCRATCH}/twice.safetensors" after)
if(NOT after LESS before)
  message(FATAL_ERROR "The saved weights start at loss ${after}, and PyTorch's at ${before}.")
endif()

execute_process(COMMAND "${PROGRAM}" absent.safetensors unused unused
                WORKING_DIRECTORY "${SCRATCH}" RESULT_VARIABLE status ERROR_VARIABLE message)
if(NOT status EQUAL 1 OR NOT message MATCHES "absent.safetensors")
  message(FATAL_ERROR "A missing file should be named in an error. Status ${status}: ${message}")
endif()
