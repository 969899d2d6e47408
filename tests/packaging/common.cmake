# The scripts of this folder all include this file. Each works in `scratch`, a temporary folder outside
# the checkout, which is left behind only if the test fails. CMakeLists.txt sets their variables.
cmake_minimum_required(VERSION 3.21)

set(here "${CMAKE_CURRENT_LIST_DIR}")
cmake_path(SET root NORMALIZE "${here}/../../")

set(temporary "$ENV{TMPDIR}")
cmake_path(IS_PREFIX root "${temporary}" NORMALIZE in_checkout)
if(NOT IS_DIRECTORY "${temporary}" OR in_checkout OR temporary MATCHES " ")
  set(temporary /tmp)
endif()
execute_process(COMMAND mktemp -d "${temporary}/lamina-packaging.XXXXXX" OUTPUT_VARIABLE scratch
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REAL_PATH "${scratch}" scratch)
message(STATUS "Working in ${scratch}")

# The manual's commands reach this build's tools. Its g++ compiles at -Og, which is much quicker.
file(WRITE "${scratch}/bin/g++" "#!/bin/sh\nexec \"${COMPILER}\" \"$@\" -Og\n")
file(CHMOD "${scratch}/bin/g++" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_folder)
cmake_path(GET MAKE PARENT_PATH make_folder)
set(ENV{PATH} "${scratch}/bin:${cmake_folder}:$ENV{PATH}:${make_folder}")
set(ENV{CXX} "${COMPILER}")
set(ENV{CMAKE_GENERATOR} "${GENERATOR}")
set(ENV{HOME} "${scratch}/home")
file(MAKE_DIRECTORY "$ENV{HOME}")
foreach(name DESTDIR GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE XDG_CONFIG_HOME)
  unset(ENV{${name}})
endforeach()

# An Eigen that this build downloaded has no package files, so it is given some.
if(NOT EXISTS "${EIGEN_PACKAGE}/Eigen3Config.cmake")
  set(EIGEN_PACKAGE "${scratch}/eigen")
  file(WRITE "${EIGEN_PACKAGE}/Eigen3Config.cmake" "add_library(Eigen3::Eigen INTERFACE IMPORTED)
target_include_directories(Eigen3::Eigen INTERFACE \"${EIGEN}\")\n")
endif()
set(ENV{Eigen3_DIR} "${EIGEN_PACKAGE}")

# Runs a command in `folder`, and sets `output` to what it prints. A failure ends the test.
function(run folder)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${folder}" OUTPUT_VARIABLE text
                  ERROR_VARIABLE text ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE
                  COMMAND_ERROR_IS_FATAL ANY)
  set(output "${text}" PARENT_SCOPE)
endfunction()

# Runs a command that must fail, with a message that matches `pattern` once its lines are joined.
function(expect_failure pattern folder)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${folder}" RESULT_VARIABLE status
                  OUTPUT_VARIABLE text ERROR_VARIABLE text)
  string(REGEX REPLACE "[ \n]+" " " joined "${text}")
  if(status EQUAL 0 OR NOT joined MATCHES "${pattern}")
    message(FATAL_ERROR "This should have failed with \"${pattern}\":\n${text}")
  endif()
endfunction()

# Sets `result` to the block of docs/installing.md that follows the line <!-- test: NAME -->.
function(read_sample name result)
  file(READ "${root}/docs/installing.md" page)
  if(NOT page MATCHES "<!-- test: ${name} -->\n```[a-z]+\n([^`]+)```")
    message(FATAL_ERROR "docs/installing.md has no sample called ${name}.")
  endif()
  string(REPLACE "/path/to/" "${scratch}/" sample "${CMAKE_MATCH_1}")
  string(REPLACE "/usr/include/eigen3" "\"${EIGEN}\"" sample "${sample}")
  set(${result} "${sample}" PARENT_SCOPE)
endfunction()

function(write_sample name path)
  read_sample(${name} sample)
  file(WRITE "${path}" "${sample}")
endfunction()

function(run_sample name folder)
  write_sample(${name} "${scratch}/${name}.sh")
  run("${folder}" sh -ex "${scratch}/${name}.sh")
endfunction()

# Copies the working tree to `folder`/lamina, whether or not it is committed or in git at all.
function(copy_lamina folder)
  foreach(name CMakeLists.txt .clang-tidy benchmarks cmake examples include single_include src
               tests)
    file(COPY "${root}/${name}" DESTINATION "${folder}/lamina" NO_SOURCE_PERMISSIONS)
  endforeach()
endfunction()

# Makes a git repository of the working tree in `scratch`/lamina.
function(commit_lamina)
  copy_lamina("${scratch}")
  set(ENV{GIT_CONFIG_NOSYSTEM} 1)
  run("${scratch}/lamina" git init --quiet)
  run("${scratch}/lamina" git symbolic-ref HEAD refs/heads/main)
  run("${scratch}/lamina" git add --all)
  run("${scratch}/lamina" git -c user.name=test -c user.email= commit --quiet --message Lamina)
endfunction()

# Runs a sample that configures Lamina, as on a machine with only Eigen and no network, and checks
# that it builds nothing. The source and build folders are then deleted, so nothing can rely on them.
function(package_lamina sample)
  copy_lamina("${scratch}")
  set(ENV{CMAKE_TOOLCHAIN_FILE} "${here}/only_eigen.cmake")
  run_sample(${sample} "${scratch}")
  unset(ENV{CMAKE_TOOLCHAIN_FILE})

  file(GLOB_RECURSE objects "${scratch}/lamina-build/*.o")
  if(objects)
    message(FATAL_ERROR "Nothing should have been compiled: ${objects}")
  endif()
  expect_failure("tests need Catch2" "${scratch}/lamina-build" ctest --output-on-failure)
  file(REMOVE_RECURSE "${scratch}/lamina" "${scratch}/lamina-build")
endfunction()

# Moves the home folder, with what is installed in it, and sets `prefix` to Lamina's new place.
function(move_home name)
  file(RENAME "$ENV{HOME}" "${scratch}/${name}")
  set(ENV{HOME} "${scratch}/${name}")
  set(prefix "${scratch}/${name}/opt/lamina" PARENT_SCOPE)
endfunction()

# Makes `app` the project in consumer/, with the manual's CMake lines called `sample`.
set(app "${scratch}/app")
function(write_consumer sample)
  file(COPY "${here}/consumer/" DESTINATION "${app}")
  file(COPY_FILE "${SOURCE}" "${app}/quickstart.cpp")
  write_sample(${sample} "${app}/manual.cmake")
endfunction()

function(run_quickstart program)
  run("${scratch}" "${CMAKE_COMMAND}" "-DPROGRAM=${program}" "-DSCRATCH=${scratch}/run"
      "-DWRITE_STRIPES=${WRITE_STRIPES}" -P "${root}/tests/project/run_quickstart.cmake")
endfunction()

# Checks that the consumer, which has Lamina as a subproject, got nothing but the targets from it.
function(check_subproject)
  run("${app}" cmake --install build --prefix "${scratch}/installed")
  file(GLOB_RECURSE installed "${scratch}/installed/*")
  file(GLOB_RECURSE made RELATIVE "${app}/build" "${app}/build/*")
  list(FILTER made INCLUDE REGEX "\\.o$|compile_commands|CPack|CTestTestfile|DartConfiguration")
  list(FILTER made EXCLUDE REGEX "^CMakeFiles/my_program.dir/")
  if(installed OR made)
    message(FATAL_ERROR "A subproject should build and install nothing: ${installed} ${made}")
  endif()

  file(READ "${root}/docs/installing.md" page)
  file(STRINGS "${app}/build/CMakeCache.txt" options REGEX "^LAMINA_[A-Z0-9_]+:")
  list(TRANSFORM options REPLACE ":.*" "")
  foreach(option IN LISTS options)
    if(NOT page MATCHES "`${option}`")
      message(FATAL_ERROR "${option} is in the parent's cache, but not in docs/installing.md.")
    endif()
  endforeach()
endfunction()

function(clean_up)
  file(REMOVE_RECURSE "${scratch}")
endfunction()
