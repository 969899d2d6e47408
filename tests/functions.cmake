# The ways that a test is built and made known to CTest.

# Writes a file in the build folder that includes the sources after its name, and sets `result` to
# its path. CMake's own unity builds leave out CUDA before version 3.31.
function(join_sources result name)
  set(path "${CMAKE_CURRENT_BINARY_DIR}/joined/${name}")
  list(TRANSFORM ARGN REPLACE "^.+$" "#include \"\\0\"\n")
  string(JOIN "" lines ${ARGN})
  file(CONFIGURE OUTPUT "${path}" CONTENT "@lines@" @ONLY)
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

# Names some test files as one translation unit, so that Eigen and Catch2 are parsed once for all.
# Sets <group>_cpp to those that the emulator runs, and <group>_cu to those that a GPU runs.
function(add_group group)
  list(FILTER ARGN EXCLUDE REGEX "_cpu_test\\.cpp$")
  set(${group}_cpp ${ARGN} PARENT_SCOPE)
  list(FILTER ARGN EXCLUDE REGEX "_emulated_test\\.cpp$")
  set(${group}_cu ${ARGN} PARENT_SCOPE)
endfunction()

# usage: merge_groups(LIST GROUP...)
# Makes one translation unit of those GROUPs that the variable LIST has, under the first one's name.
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

# g++ compiles a fifth faster with -Og than with -O1, which only the kernels' tests repay. They are
# linked first, and the linker keeps the first copy of a kernel, so the others get the fast one too.
function(optimise_less joined)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND joined MATCHES "\\.cpp$"
     AND NOT joined MATCHES "/(typed_)?backend\\.cpp$")
    set_source_files_properties("${joined}" PROPERTIES
                                COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Og>)
  endif()
endfunction()

# usage: add_suite(TARGET EXTENSION GROUP...)
# Adds a Catch2 program from the files that each variable <GROUP>_<EXTENSION> lists.
function(add_suite target extension)
  add_executable(${target})
  target_link_libraries(${target} PRIVATE lamina_test_support)
  # The generator expression keeps multi-configuration generators from adding a subfolder.
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}>")
  foreach(group IN LISTS ARGN)
    if(${group}_${extension})
      join_sources(joined ${group}.${extension} ${${group}_${extension}})
      target_sources(${target} PRIVATE "${joined}")
      optimise_less("${joined}")
    endif()
  endforeach()
endfunction()

# Sets `result` to the targets that `all` builds in `folder` and below.
function(list_default_targets result folder)
  set(found "")
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
    if(NOT excluded)
      list(APPEND found ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    list_default_targets(more "${child}")
    list(APPEND found ${more})
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Makes each test case of a Catch2 program a test, with `prefix` before its name.
function(register_cases target prefix label)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/register_${target}.cmake")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/register_cases.cmake.in" "${script}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

# Registers a test that runs a CMake script. Each further argument is a NAME=value for the script.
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

# Registers a run of `target`, which is a build of examples/<example>.cpp.
function(add_example_test name example target)
  string(JOIN "$<SEMICOLON>" emulator ${CMAKE_CROSSCOMPILING_EMULATOR})
  lamina_add_script_test(${name} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/project/run_${example}.cmake"
    "PROGRAM=$<TARGET_FILE:${target}>" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/${target}"
    "FIXTURES=${fixtures}" "WRITE_STRIPES=$<TARGET_FILE:write_stripes>" "EMULATOR=${emulator}")
endfunction()

# Registers a source that must not compile. A second argument names a further file of flags.
function(add_compile_fail_test source)
  cmake_path(GET source STEM name)
  list(TRANSFORM ARGN PREPEND "MORE_FLAGS_FILE=${PROJECT_BINARY_DIR}/")
  lamina_add_script_test(compile_fail/${name} compile_fail/expect_error.cmake
    "COMPILER=${CMAKE_CXX_COMPILER}" "FLAGS_FILE=${PROJECT_BINARY_DIR}/library_flags.txt"
    "SOURCE=${source}" "PRECOMPILED=${precompiled_dependencies}" ${ARGN})
endfunction()

# usage: add_syntax_test(NAME [OPTIONAL_PARTS] [SINGLE_HEADER] SOURCES SOURCE...)
# Registers sources that must compile together with no warning, and are never run. OPTIONAL_PARTS
# switches on MPI and the emulated CUDA, where they are found.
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

  # This is never built. It gives scripts/lint a compile command.
  if(NOT TARGET lint_${group})
    add_library(lint_${group} OBJECT EXCLUDE_FROM_ALL "${joined}")
    target_link_libraries(lint_${group} PRIVATE lamina::lamina lamina_warnings
      $<TARGET_NAME_IF_EXISTS:lamina::mpi> $<TARGET_NAME_IF_EXISTS:lamina_emulator>)
  endif()
endfunction()
