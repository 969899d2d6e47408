# Checks that Lamina's copy of stb_image leaves each of stb's macros as the program had it.
#   COMPILER    g++ or Clang
#   INCLUDE     Lamina's headers
#   STB_FOLDER  the folder with stb_image.h or stb/stb_image.h
#   SCRATCH     a folder to write in
cmake_minimum_required(VERSION 3.21)

find_file(stb NAMES stb/stb_image.h stb_image.h PATHS "${STB_FOLDER}" NO_DEFAULT_PATH REQUIRED)
file(READ "${stb}" code)
string(REGEX MATCHALL "\n[ \t]*#[ \t]*define[ \t]+[A-Za-z0-9_]+" names "${code}")
list(TRANSFORM names REPLACE ".*[ \t]" "")
list(REMOVE_DUPLICATES names)
list(JOIN names "|" names)

# Sets `result` to the definitions of stb's macros at the end of `source`.
function(macros_after source result)
  file(WRITE "${SCRATCH}/program.cpp" "${source}")
  execute_process(COMMAND "${COMPILER}" -std=c++20 -E -dM -DLAMINA_WITH_STB "-I${INCLUDE}"
                          -idirafter "${STB_FOLDER}" "${SCRATCH}/program.cpp"
                  OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "[][;]" "?" output "${output}")  # these would part or join a list's items
  string(REGEX MATCHALL "#define (STB[A-Za-z0-9_]*|${names})[ (][^\n]*" macros "${output}")
  list(SORT macros)
  set(${result} "${macros}" PARENT_SCOPE)
endfunction()

set(declarations "#include \"${stb}\"\n")
set(settings "#define STB_IMAGE_IMPLEMENTATION\n#define STBI_ONLY_PNG\n#define STBI_NO_SIMD\n")
foreach(program "" "#define FAST_BITS 1\n" "${settings}" "${declarations}"
                "${settings}${declarations}")
  macros_after("${program}" before)
  macros_after("${program}#include \"lamina/core/platform/stb_image.hpp\"\n" after)
  if(NOT before STREQUAL after)
    message(SEND_ERROR "After\n${program}Lamina changes\n${before}\nto\n${after}")
  endif()
endforeach()
