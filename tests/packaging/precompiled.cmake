# Builds and runs the quickstart with lamina::precompiled. WAY names the manual's sample that brings
# Lamina in: add_subdirectory, fetch_content or find_package.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

set(app "${scratch}/my app")
write_consumer(${WAY})
file(READ "${app}/manual.cmake" lines)
string(REGEX REPLACE "target_link_libraries.*" "" lines "${lines}")
read_sample(precompiled linking)
file(WRITE "${app}/manual.cmake" "${lines}${linking}")

if(WAY STREQUAL "find_package")
  package_lamina(install)
  move_home("another home")
elseif(WAY STREQUAL "fetch_content")
  commit_lamina()
else()
  copy_lamina("${app}")
endif()
run_sample(build_with_prefix "${app}")
run_quickstart("${app}/build/my_program")

# The program must call the library's planner and GEMM, and have no copy of its own.
file(GLOB_RECURSE object "${app}/build/CMakeFiles/my_program.dir/quickstart.cpp.o")
execute_process(COMMAND "${NM}" --demangle "${object}" OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES " U [^\n]*lamina::" OR symbols MATCHES "ForwardPlanner|GemmTile")
  message(FATAL_ERROR "The program compiled ${CMAKE_MATCH_0}, which belongs in the library.")
endif()

file(APPEND "${app}/quickstart.cpp" "static_assert(true);\n")
run("${app}" cmake --build build)
string(REGEX MATCHALL "Building CXX object" compiled "${output}")
list(LENGTH compiled count)
if(NOT count EQUAL 1)
  message(FATAL_ERROR "An edit should compile one file, and not ${count}.")
endif()
clean_up()
