# Checks that SOURCE compiles with no warning, against the Lamina in the folder HEADERS. FLAG_FILES
# is a list of names, separated by commas, and each file BUILD/<name>_flags.txt holds some flags.
cmake_minimum_required(VERSION 3.21)

set(flags "-I${HEADERS}")
string(REPLACE "," ";" names "${FLAG_FILES}")
foreach(name IN LISTS names)
  file(STRINGS "${BUILD}/${name}_flags.txt" more ENCODING UTF-8)
  list(APPEND flags ${more})
endforeach()
execute_process(COMMAND "${COMPILER}" ${flags} -Werror -fsyntax-only "${SOURCE}"
                COMMAND_ERROR_IS_FATAL ANY)
