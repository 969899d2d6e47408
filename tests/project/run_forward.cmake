# Runs PROGRAM, a build of examples/forward.cpp, and checks the three figures that it prints. It
# trains on Fashion-MNIST if FASHION_MNIST is on, and else on the data that WRITE_STRIPES makes.
cmake_minimum_required(VERSION 3.21)

if(FASHION_MNIST)
  set(data /usr/share/datasets/fashion-mnist)
  if(DEFINED ENV{LAMINA_FASHION_MNIST})
    set(data "$ENV{LAMINA_FASHION_MNIST}")
  endif()
  # PyTorch reaches an accuracy of 0.880 and a negative ELBO of 250.0.
  set(limits 0.87 248 252)
else()
  set(data "${SCRATCH}")
  file(REMOVE_RECURSE "${data}")
  file(MAKE_DIRECTORY "${data}")
  execute_process(COMMAND ${EMULATOR} "${WRITE_STRIPES}" "${data}" COMMAND_ERROR_IS_FATAL ANY)
  # The pixels' own entropy is 392 nats, and an untrained model's negative ELBO is over 543.
  set(limits 0.95 392 500)
endif()
list(POP_FRONT limits least_accuracy least_elbo most_elbo)

execute_process(COMMAND ${EMULATOR} "${PROGRAM}" "${data}"
                OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
if(NOT output MATCHES "^accuracy ([0-9.]+)\nnegative ELBO ([0-9.]+)\nlargest error ([0-9.e-]+)\n$")
  message(FATAL_ERROR "Standard output should hold three figures and nothing else.")
endif()
if(CMAKE_MATCH_1 LESS least_accuracy)
  message(FATAL_ERROR "The accuracy should be ${least_accuracy} or more.")
endif()
if(CMAKE_MATCH_2 LESS least_elbo OR CMAKE_MATCH_2 GREATER most_elbo)
  message(FATAL_ERROR "The negative ELBO should be from ${least_elbo} to ${most_elbo}.")
endif()
if(NOT CMAKE_MATCH_3 LESS 0.002)
  message(FATAL_ERROR "The Poisson solver's error should be under 0.002.")
endif()
