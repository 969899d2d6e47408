# Checks that every kernel stores something, in the PTX files under FOLDER.
cmake_minimum_required(VERSION 3.21)

file(GLOB_RECURSE files RELATIVE "${FOLDER}" "${FOLDER}/*.ptx")
if(NOT files)
  message(FATAL_ERROR "There is no PTX in ${FOLDER}. Build all_nvcc_checks first.")
endif()
execute_process(COMMAND awk -f "${CMAKE_CURRENT_LIST_DIR}/empty_kernels.awk" ${files}
                WORKING_DIRECTORY "${FOLDER}" COMMAND_ERROR_IS_FATAL ANY)
