# These functions build the tests and register them with CTest.

# usage: join_sources(RESULT NAME SOURCE...)
# Writes a file joined/NAME in the build folder that includes the sources, and sets RESULT to its
# path. CMake's own unity builds do the same, but they leave out CUDA before version 3.31.
function(join_sources result name)
  set(path "${CMAKE_CURRENT_BINARY_DIR}/joined/${name}")
  list(TRANSFORM ARGN REPLACE "^.+$" "#include \"\\0\"\n")
  string(JOIN "" lines ${ARGN})
  file(CONFIGURE OUTPUT "${path}" CONTENT "@lines@" @ONLY)
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

# usage: add_group(GROUP SOURCE...)
# Makes a group of CUDA tests. Sets <GROUP>_cpp to the sources that run on the emulator, and
# <GROUP>_cu to those that run on a GPU. A source named *_cpu_test.cpp is in neither list.
function(add_group group)
  list(FILTER ARGN EXCLUDE REGEX "_cpu_test\\.cpp$")
  set(${group}_cpp ${ARGN} PARENT_SCOPE)
  list(FILTER ARGN EXCLUDE REGEX "_emulated_test\\.cpp$")
  set(${group}_cu ${ARGN} PARENT_SCOPE)
endfunction()

# usage: merge_groups(LIST GROUP...)
# Moves the files of the later GROUPs into the first, and removes their names from the variable LIST.
# A group that is not in LIST is left alone.
function(merge_groups list first)
  set(groups ${${list}})
  foreach(group IN LISTS ARGN)
    if(first IN_LIST groups AND group IN_LIST groups)
      list(REMOVE_ITEM groups ${group})
      list(APPEND ${first}_cpp ${${group}_cpp})
      list(APPEND ${first}_cu ${${group}_cu})
    endif()
  endforeach()
  set(${list} ${groups} PARENT_SCOPE)
  set(${first}_cpp ${${first}_cpp} PARENT_SCOPE)
  set(${first}_cu ${${first}_cu} PARENT_SCOPE)
endfunction()

# usage: add_suite(TARGET EXTENSION GROUP...)
# Adds a Catch2 program that has one translation unit for each list <GROUP>_<EXTENSION>.
function(add_suite target extension)
  add_executable(${target})
  target_link_libraries(${target} PRIVATE lamina_test_support)
  # The generator expression keeps multi-configuration generators from adding a subfolder.
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}>")

  # g++ compiles a fifth faster with -Og than with -O1. It is hardly faster still with -O0.
  set(optimised_gcc "$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<NOT:$<CONFIG:Debug>>>")
  target_compile_options(${target} PRIVATE "$<${optimised_gcc}:-Og>")

  foreach(group IN LISTS ARGN)
    if(NOT ${group}_${extension})
      continue()
    endif()
    join_sources(joined ${group}.${extension} ${${group}_${extension}})
    target_sources(${target} PRIVATE "${joined}")
    # The kernels' tests compute enough to repay -O1. They are linked early, and the linker keeps the
    # first copy of an inline function, so the other tests get the faster kernels too.
    if(group MATCHES "^(typed_)?backend$")
      set_property(SOURCE "${joined}" APPEND PROPERTY COMPILE_OPTIONS "$<${optimised_gcc}:-O1>")
      set_property(SOURCE "${joined}" PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# usage: add_precompiled_suite(TARGET GROUP...)
# Adds a Catch2 program that uses the static library of lamina::precompiled, unless
# LAMINA_PRECOMPILE is off. Each translation unit reads that target's header as plain text.
function(add_precompiled_suite target)
  set(library lamina::lamina)
  if(LAMINA_PRECOMPILE)
    set(library lamina::precompiled)
    foreach(group IN LISTS ARGN)
      list(PREPEND ${group}_cpp "${PROJECT_SOURCE_DIR}/src/precompiled.hpp")
    endforeach()
  endif()
  add_suite(${target} cpp ${ARGN})
  target_link_libraries(${target} PRIVATE ${library})
  set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endfunction()

# Registers each test case of a Catch2 program as a test of its own, with `prefix` before its name.
function(register_cases target prefix label)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/register_${target}.cmake")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/register_cases.cmake.in" "${script}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

# Registers a test that runs a CMake script. Each further argument, NAME=value, sets a variable of
# the script.
function(lamina_add_script_test name script)
  list(TRANSFORM ARGN PREPEND -D)
  cmake_path(ABSOLUTE_PATH script)
  add_test(NAME "${name}" COMMAND "${CMAKE_COMMAND}" ${ARGN} -P "${script}")
endfunction()

# Registers a program that must exit with 0 and print nothing.
function(add_quiet_test name target label)
  add_test(NAME ${name} COMMAND ${target})
  set_tests_properties(${name} PROPERTIES LABELS "${label}" FAIL_REGULAR_EXPRESSION ".")
endfunction()

# Registers a test that runs `target`, a build of examples/<example>.cpp, and checks the result with
# project/run_<example>.cmake.
function(add_example_test name example target)
  string(JOIN "$<SEMICOLON>" emulator ${CMAKE_CROSSCOMPILING_EMULATOR})
  lamina_add_script_test(${name} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/project/run_${example}.cmake"
    "PROGRAM=$<TARGET_FILE:${target}>" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/${target}"
    "FIXTURES=${fixtures}" "WRITE_STRIPES=$<TARGET_FILE:write_stripes>" "EMULATOR=${emulator}")
endfunction()

# Registers a source that must not compile. An optional second argument names a file of extra flags.
function(add_compile_fail_test source)
  cmake_path(GET source STEM name)
  list(TRANSFORM ARGN PREPEND "MORE_FLAGS_FILE=${PROJECT_BINARY_DIR}/")
  lamina_add_script_test(compile_fail/${name} compile_fail/expect_error.cmake
    "COMPILER=${CMAKE_CXX_COMPILER}" "FLAGS_FILE=${PROJECT_BINARY_DIR}/library_flags.txt"
    "SOURCE=${source}" "PRECOMPILED=${precompiled_library}" ${ARGN})
endfunction()

# usage: add_syntax_test(NAME [OPTIONAL_PARTS] [SINGLE_HEADER] SOURCES SOURCE...)
# Registers sources that must compile together with no warning, and are never run. OPTIONAL_PARTS
# switches on MPI and the emulated CUDA, where they are found. SINGLE_HEADER compiles the sources
# against single_include/.
function(add_syntax_test name)
  cmake_parse_arguments(PARSE_ARGV 1 with "OPTIONAL_PARTS;SINGLE_HEADER" "" SOURCES)
  if(MSVC)
    return()
  endif()
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME group)
  join_sources(joined ${group}.cpp ${with_SOURCES})
  set(flag_files library warning)
  if(with_OPTIONAL_PARTS AND TARGET lamina_mpi_tests)
    list(APPEND flag_files mpi)
  endif()
  if(with_OPTIONAL_PARTS AND TARGET lamina_emulator)
    list(APPEND flag_files emulator)
  endif()
  set(headers "${PROJECT_SOURCE_DIR}/include")
  if(with_SINGLE_HEADER)
    set(headers "${PROJECT_SOURCE_DIR}/single_include")
  endif()
  list(JOIN flag_files "," flag_files)
  lamina_add_script_test(${name} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compiles.cmake"
    "COMPILER=${CMAKE_CXX_COMPILER}" "BUILD=${PROJECT_BINARY_DIR}" "FLAG_FILES=${flag_files}"
    "HEADERS=${headers}" "SOURCE=${joined}")

  # This target is never built. It only gives scripts/lint a compile command.
  if(NOT TARGET lint_${group})
    add_library(lint_${group} OBJECT EXCLUDE_FROM_ALL "${joined}")
    target_link_libraries(lint_${group} PRIVATE lamina::lamina lamina_warnings
      $<TARGET_NAME_IF_EXISTS:lamina::mpi> $<TARGET_NAME_IF_EXISTS:lamina_emulator>)
  endif()
endfunction()
