# Checks that SOURCE compiles with no warning, against the Lamina in the folder HEADERS. FLAG_FILES
# names, with commas between, the files BUILD/<name>_flags.txt that hold the flags.
cmake_minimum_required(VERSION 3.21)

set(flags "-I${HEADERS}")
string(REPLACE "," ";" names "${FLAG_FILES}")
foreach(name IN LISTS names)
  file(STRINGS "${BUILD}/${name}_flags.txt" more ENCODING UTF-8)
  list(APPEND flags ${more})
endforeach()
execute_process(COMMAND "${COMPILER}" ${flags} -Werror -fsyntax-only "${SOURCE}"
                COMMAND_ERROR_IS_FATAL ANY)
