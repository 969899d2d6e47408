# These tests check the project as a whole: its layout, its first examples, and how programs link
# against it.

lamina_add_script_test(project/includes_point_down include_layers.cmake
  "INCLUDE=${PROJECT_SOURCE_DIR}/include")
lamina_add_script_test(project/platform_code_is_in_one_folder platform_code.cmake
  "INCLUDE=${PROJECT_SOURCE_DIR}/include")

# This program writes a small data set in MNIST's format, on which the examples train.
add_executable(write_stripes write_stripes.cpp)
target_compile_features(write_stripes PRIVATE cxx_std_20)
target_link_libraries(write_stripes PRIVATE lamina_warnings)

foreach(example quickstart own_loop)
  add_example_test(project/${example} ${example} ${example})
endforeach()

lamina_add_program(two_files two_files.cpp other_macros.cpp)
add_test(NAME project/two_files_and_other_libraries_macros COMMAND two_files)

find_program(LAMINA_TASKSET taskset)
if(LAMINA_TASKSET)
  lamina_add_program(thread_count thread_count.cpp)
  lamina_add_script_test(project/one_core_gives_one_thread one_core.cmake
    "PROGRAM=$<TARGET_FILE:thread_count>" "TASKSET=${LAMINA_TASKSET}")
endif()

if(NOT LAMINA_ALL_TESTS)
  return()
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME project/gpu_check_with_stand_ins
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/gpu_check.sh"
                   "${CMAKE_CURRENT_BINARY_DIR}/scratch/gpu_check" "${CMAKE_CTEST_COMMAND}")
endif()

if(LAMINA_WITH_STB AND LAMINA_STB_FOLDER)
  lamina_add_program(own_stb_first own_stb_first.cpp)
  target_include_directories(own_stb_first PRIVATE ..)
  add_test(NAME project/own_stb_before_lamina COMMAND own_stb_first)
  if(NOT MSVC)
    lamina_add_script_test(project/no_macro_of_stb_leaks stb_macros.cmake
      "COMPILER=${CMAKE_CXX_COMPILER}" "INCLUDE=${PROJECT_SOURCE_DIR}/include"
      "STB_FOLDER=${LAMINA_STB_FOLDER}" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/stb_macros")
  endif()
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_library(plugin MODULE plugin.cpp)
  target_link_libraries(plugin PRIVATE lamina::lamina lamina_warnings)
  lamina_add_program(plugin_host plugin_host.cpp)
  add_dependencies(plugin_host plugin)
  foreach(target plugin plugin_host)
    target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endforeach()
  add_test(NAME project/a_plugin_shares_the_process COMMAND plugin_host $<TARGET_FILE:plugin>)
endif()

# The remaining tests mix two instruction sets in one program, so they need a processor with AVX2.
include(CheckCXXSymbolExists)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
  set(CMAKE_REQUIRED_FLAGS -march=native)
  check_cxx_symbol_exists(__AVX2__ "" LAMINA_HAS_AVX2)
endif()
if(NOT LAMINA_HAS_AVX2)
  return()
endif()

# Compiles `source` twice: as <name>_baseline for any x86-64, and as <name>_native.
function(add_objects_for_both name source)
  foreach(kind baseline native)
    add_library(${name}_${kind} OBJECT ${source})
    target_link_libraries(${name}_${kind} PUBLIC lamina::lamina PRIVATE lamina_warnings)
    target_compile_definitions(${name}_${kind} PRIVATE
                               LAMINA_TRAIN=train_${kind} LAMINA_DESCRIBE=describe_${kind})
  endforeach()
  target_compile_options(${name}_baseline PRIVATE -march=x86-64)
  target_compile_options(${name}_native PRIVATE -march=native)
  set_target_properties(${name}_native PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_objects_for_both(march_library march_library.cpp)

# The linker keeps the first of two inline functions that have one name, so both orders are tried.
add_library(march_main OBJECT march_main.cpp)
target_link_libraries(march_main PUBLIC lamina_dependencies PRIVATE lamina_warnings)
function(add_mixed_program first second)
  add_executable(march_${first}_first
    $<TARGET_OBJECTS:march_library_${first}> $<TARGET_OBJECTS:march_library_${second}>)
  target_link_libraries(march_${first}_first PRIVATE march_main)
  add_test(NAME project/two_instruction_sets_${first}_first COMMAND march_${first}_first)
endfunction()
add_mixed_program(baseline native)
add_mixed_program(native baseline)

lamina_add_script_test(project/instruction_sets_share_no_code shared_code.cmake
  "INCLUDE=${PROJECT_SOURCE_DIR}/include" "NM=${CMAKE_NM}"
  "FIRST=$<TARGET_OBJECTS:march_library_baseline>" "SECOND=$<TARGET_OBJECTS:march_library_native>")

if(NOT LAMINA_EXTRA_TESTS)
  return()
endif()

# The same two files link when they agree on -march, and must not when they differ.
add_objects_for_both(march_caller march_caller.cpp)
add_executable(march_agreed $<TARGET_OBJECTS:march_caller_native>)
add_executable(march_refused EXCLUDE_FROM_ALL $<TARGET_OBJECTS:march_caller_baseline>)
target_link_libraries(march_agreed PRIVATE march_library_native)
target_link_libraries(march_refused PRIVATE march_library_native)
add_test(NAME project/model_does_not_cross_instruction_sets
         COMMAND "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --config $<CONFIG>
                 --target march_refused)
set_tests_properties(project/model_does_not_cross_instruction_sets PROPERTIES
  ENVIRONMENT LC_ALL=C PASS_REGULAR_EXPRESSION "[Uu]ndefined (reference|symbol).*train_in_place")
