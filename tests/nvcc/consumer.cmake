# Builds and runs the project in consumer/, in the folder SCRATCH, with NVCC and COMPILER.
# CUDNN_ROOT may name cuDNN's folder.
cmake_minimum_required(VERSION 3.21)

file(REMOVE_RECURSE "${SCRATCH}")
execute_process(COMMAND "${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}/consumer" -B "${SCRATCH}"
                        "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CUDA_HOST_COMPILER=${COMPILER}"
                        "-DCMAKE_CUDA_COMPILER=${NVCC}" -DCMAKE_CUDA_ARCHITECTURES=90
                        "-DLAMINA_CUDNN_ROOT=${CUDNN_ROOT}"
                OUTPUT_VARIABLE configured ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${CMAKE_COMMAND}" --build "${SCRATCH}" --verbose
                OUTPUT_VARIABLE commands ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)

string(REGEX MATCH "[^\n]* -c [^\n]*sum\\.cu[^\n]*" command "${commands}")
cmake_path(SET include NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../include")
string(REPLACE "\"" "" command "${command}")
string(FIND "${command}" " -I${include} " position)
if(position EQUAL -1)
  message(FATAL_ERROR "Lamina's headers are not on -I:\n${command}")
endif()
if(NOT configured MATCHES "no OpenMP" AND NOT command MATCHES "-Xcompiler=-fopenmp")
  message(FATAL_ERROR "The host compiler is not given OpenMP:\n${command}")
endif()

file(GLOB programs "${SCRATCH}/flags_*")
foreach(program "${SCRATCH}/app" ${programs})
  execute_process(COMMAND "${program}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()

execute_process(COMMAND "${CMAKE_COMMAND}" --build "${SCRATCH}" --target host_call
                RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(status EQUAL 0 OR NOT output MATCHES "error: calling a __host__ function")
  message(FATAL_ERROR "A host call from device code is not an error:\n${output}")
endif()
