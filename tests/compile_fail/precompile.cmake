# Precompiles HEADER with COMPILER and the flags in FLAGS_FILE, for expect_error.cmake.
cmake_minimum_required(VERSION 3.21)

file(STRINGS "${FLAGS_FILE}" flags ENCODING UTF-8)
execute_process(COMMAND "${COMPILER}" ${flags} -x c++-header "${HEADER}" -o "${HEADER}.gch"
                COMMAND_ERROR_IS_FATAL ANY)
