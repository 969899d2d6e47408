# Checks PROGRAM's help and its errors, and then that its training loss falls. It runs in SCRATCH.
#
#   FLAGS            those of the training run
#   REACHES          LINE:PERCENT,...  the least accuracy on each of those lines of its output
#   WRITES           FILE,...          what it must leave in its folder under runs/
#   RESUMES          whether a second and longer run must go on from the end of the first
#   CIFAR            whether the data is a small set in CIFAR-10's format, and not Fashion-MNIST
#   LAUNCHER, RANKS  mpirun and its arguments
cmake_minimum_required(VERSION 3.21)

cmake_path(GET PROGRAM STEM name)
separate_arguments(FLAGS UNIX_COMMAND "${FLAGS}")
separate_arguments(RANKS UNIX_COMMAND "${RANKS}")
string(REPLACE "," ";" REACHES "${REACHES}")
string(REPLACE "," ";" WRITES "${WRITES}")
include("${CMAKE_CURRENT_LIST_DIR}/expect.cmake")

# Class 1 is red and class 2 is cyan. A CMake string can hold any byte but zero.
function(write_cifar folder)
  string(ASCII 1 one)
  string(ASCII 2 two)
  string(REPEAT "~" 1024 bright)
  string(REPEAT "!" 1024 dark)
  string(REPEAT "${one}${bright}${dark}${dark}${two}${dark}${bright}${bright}" 8 records)
  foreach(file data_batch_1 data_batch_2 data_batch_3 data_batch_4 data_batch_5 test_batch)
    file(WRITE "${folder}/${file}.bin" "${records}")
  endforeach()
endfunction()

expect(2 "--epochs: it must be 0 or more" "${PROGRAM}" --epochs -1)
expect(2 "--lr: it must be a number" "${PROGRAM}" --lr nan)
expect(2 "--seed: it must be a number up to" "${PROGRAM}" --seed 99999999999999999999)
expect(1 "error: [^\n]*nowhere[^\n]*--data" "${PROGRAM}" --data nowhere)

set(train ${LAUNCHER} ${RANKS} "${PROGRAM}")
if(CIFAR)
  write_cifar("${SCRATCH}/cifar")
  list(APPEND train --data cifar)
elseif(DEFINED ENV{LAMINA_FASHION_MNIST})
  list(APPEND train --data "$ENV{LAMINA_FASHION_MNIST}")
endif()
expect(0 "validation loss" ${train} ${FLAGS})

string(REGEX MATCHALL "batch [0-9/]+  loss [0-9.]+" losses "${errors}")
list(TRANSFORM losses REPLACE ".* |\\." "")  # in ten-thousandths, since CMake has only integers
list(GET losses 0 first)
list(GET losses -1 last)
math(EXPR percent "100 * ${last} / ${first}")
if(percent GREATER 95)
  message(FATAL_ERROR "The training loss should fall, but it ended at ${percent}% of its start.")
endif()

foreach(bar IN LISTS REACHES)
  string(REPLACE ":" ";" bar "${bar}")
  list(POP_FRONT bar line least)
  if(NOT "\n${output}" MATCHES "\n${line}: loss [0-9.]+, accuracy ([0-9.]+)%"
     OR CMAKE_MATCH_1 LESS least)
    message(FATAL_ERROR "The line \"${line}\" should give an accuracy of ${least}% or more.")
  endif()
endforeach()

foreach(pattern IN LISTS WRITES)
  file(GLOB found "${SCRATCH}/runs/${name}/${pattern}")
  if(NOT found)
    message(FATAL_ERROR "It should have written runs/${name}/${pattern}.")
  endif()
endforeach()

if(RESUMES)
  set(finished "${output}")
  expect(0 "resumed after step [0-9]+ of [0-9]+, so nothing is left to train" ${train} ${FLAGS})
  if(errors MATCHES "epoch" OR NOT output STREQUAL finished)
    message(FATAL_ERROR "A run that had finished should only give the same figures again.")
  endif()

  string(REGEX MATCH "--epochs;([0-9]+)" short "${FLAGS}")
  math(EXPR epochs "${CMAKE_MATCH_1} + 1")
  string(REPLACE "${short}" "--epochs;${epochs}" FLAGS "${FLAGS}")
  expect(0 "resumed after step [0-9]+ of [0-9]+\nepoch ${epochs}/${epochs} " ${train} ${FLAGS})
endif()
