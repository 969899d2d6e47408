include(../cmake/catch2.cmake)

set(LAMINA_TEST_FOLDERS "" CACHE STRING "The folders of tests/ in lamina_tests; all if empty")
set(folders ${LAMINA_TEST_FOLDERS})
if(NOT folders)
  set(folders core backend ops layers model optim losses io data train)
endif()

# -O1 compiles much faster than -O3, and the tests are small. NDEBUG stays defined, which proves
# that bad input is refused in release builds.
if(NOT MSVC)
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O1>)
  set_source_files_properties(support/catch_main.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
lamina_add_program(lamina_tests ${support})
target_link_libraries(lamina_tests PRIVATE lamina_catch2)
target_include_directories(lamina_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set(fixtures "${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_definitions(lamina_tests PRIVATE "LAMINA_FIXTURES=\"${fixtures}\"")
lamina_write_flags(test_flags.txt "-I${CMAKE_CURRENT_SOURCE_DIR}"
  "-DLAMINA_FIXTURES=\"${fixtures}\"" -DLAMINA_CATCH_VERSION=${lamina_catch_version})

# A folder is one translation unit, so that Eigen and Catch2 are parsed once for all its files.
set_target_properties(lamina_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  target_sources(lamina_tests PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# clang-tidy looks for its settings above a file, and the unity files are in the build folder.
configure_file(../.clang-tidy "${PROJECT_BINARY_DIR}/.clang-tidy" COPYONLY)
configure_file(.clang-tidy .clang-tidy COPYONLY)

# A test needs a German locale. With glibc it is compiled into the build folder, so the system's
# own set of locales need not change.
set(locales "${CMAKE_CURRENT_BINARY_DIR}/locales")
set(german "${locales}/de_DE.UTF-8")
if(NOT EXISTS "${german}/LC_NUMERIC" AND EXISTS /usr/share/i18n/locales/de_DE)
  file(MAKE_DIRECTORY "${locales}")
  execute_process(COMMAND localedef -i de_DE -f UTF-8 "${german}")
endif()
if(EXISTS "${german}/LC_NUMERIC")
  set(test_environment "LOCPATH=${locales}")
endif()

# The generator expression keeps multi-configuration generators from adding a subfolder.
set_target_properties(lamina_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}>")
configure_file(register_cases.cmake.in register_cases.cmake @ONLY)
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES
             "${CMAKE_CURRENT_BINARY_DIR}/register_cases.cmake")

# Registers a test that runs a CMake script. Each further argument is a NAME=value for the script.
function(lamina_add_script_test name script)
  list(TRANSFORM ARGN PREPEND -D)
  add_test(NAME "${name}"
           COMMAND "${CMAKE_COMMAND}" ${ARGN} -P "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
endfunction()

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" AND NOT MSVC)
  file(GLOB mistakes CONFIGURE_DEPENDS compile_fail/*.cpp)
  foreach(source IN LISTS mistakes)
    cmake_path(GET source STEM name)
    lamina_add_script_test(compile_fail/${name} compile_fail/expect_error.cmake
      "COMPILER=${CMAKE_CXX_COMPILER}" "FLAGS_FILE=${PROJECT_BINARY_DIR}/library_flags.txt"
      "SOURCE=${source}")
  endforeach()
endif()

include(emulated.cmake)
add_subdirectory(project)
