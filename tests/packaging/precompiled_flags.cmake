# Checks which static library each user of lamina::precompiled gets. Nothing is compiled.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

file(COPY "${here}/precompiled_flags/" DESTINATION "${app}")
file(COPY_FILE "${SOURCE}" "${app}/main.cpp")
copy_lamina("${app}")
run("${app}" cmake -S . -B build -DCMAKE_BUILD_TYPE=Release)

# Each file has the flags of the library that the target of its name links.
foreach(target native same_flags checked header_only)
  file(READ "${app}/build/${target}.txt" ${target})
endforeach()
if(NOT native MATCHES "-march=native" OR native MATCHES "-Wall|ANSWER|_GLIBCXX_DEBUG")
  message(FATAL_ERROR "The library should take -march and nothing else: ${native}")
elseif(NOT same_flags STREQUAL native)
  message(FATAL_ERROR "Equal flags should share a library: ${same_flags} and ${native}")
elseif(NOT checked MATCHES "_GLIBCXX_DEBUG" OR NOT checked MATCHES "-fsanitize=address"
       OR checked MATCHES "-march")
  message(FATAL_ERROR "Another ABI needs a library of its own: ${checked}")
elseif(NOT header_only STREQUAL "")
  message(FATAL_ERROR "lamina::lamina should link no library: ${header_only}")
endif()
clean_up()
