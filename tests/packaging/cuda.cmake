# Checks the CUDA targets with NVCC, from a package that was made without CUDA and from a subproject.
# CUDNN_ROOT may name cuDNN's folder, and HAS_CUDNN says whether this build found it.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

set(ENV{CUDACXX} "${NVCC}")
set(ENV{CUDAHOSTCXX} "${COMPILER}")
set(ENV{CUDAARCHS} 90)

# Builds the targets that show a CUDA source's flags, in the folder `build`, with any extra options.
function(check_targets build headers)
  run("${app}" cmake -S . -B ${build} "-DLAMINA_CUDNN_ROOT=${CUDNN_ROOT}" ${ARGN})
  set(components cuda)
  if(HAS_CUDNN)
    list(APPEND components cudnn)
  endif()
  foreach(component IN LISTS components)
    run("${app}" cmake --build ${build} --verbose --target flags_${component})
    string(REGEX MATCH "[^\n]* -c [^\n]*flags\\.cu[^\n]*" command "${output}")
    string(REPLACE "\"" "" command "${command}")
    string(REPLACE " -I${headers} " " " rest "${command}")
    string(FIND "${rest}" "${headers}" again)
    if(rest STREQUAL command OR NOT again EQUAL -1)
      message(FATAL_ERROR "Lamina's headers should be on -I, and not on -isystem:\n${command}")
    endif()
    run("${app}" ${build}/flags_${component})
  endforeach()
  expect_failure("error: calling a __host__ function" "${app}"
                 cmake --build ${build} --target host_call)
endfunction()

package_lamina(install)
move_home("another home")
file(COPY "${here}/cuda/" DESTINATION "${app}")
write_sample(cuda "${app}/manual.cmake")
check_targets(build "${prefix}/include" "-DCMAKE_PREFIX_PATH=${prefix}")
run("${app}" cmake --build build --target my_program)
run("${app}" build/my_program)

# Here the prefix is one of the compiler's own, as /usr/local is.
file(WRITE "${scratch}/system/CMakeLists.txt" "cmake_minimum_required(VERSION 3.21)
project(system LANGUAGES CXX)
list(APPEND CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES \"${prefix}/include\")
find_package(lamina REQUIRED COMPONENTS cuda)\n")
run("${scratch}/system" cmake -S . -B build "-DCMAKE_PREFIX_PATH=${prefix}")
if(NOT output MATCHES "CMake Warning.*empty[ \n]+kernel")
  message(FATAL_ERROR "Headers that nvcc takes for the system's should be warned of.")
endif()

copy_lamina("${app}")
check_targets(subproject "${app}/lamina/include" -DSUBPROJECT=ON -DLAMINA_WITH_MPI=OFF)
clean_up()
