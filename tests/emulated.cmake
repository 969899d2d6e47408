# The tests of the CUDA back end that need no GPU. The C++ compiler builds them against the
# toolkit's headers and the emulator in support/cuda/.

# Thrust moved into cccl/ in CUDA 13.
find_path(thrust_folder thrust/version.h PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH NO_CACHE)
if(NOT (thrust_folder AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
        AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"))
  message(STATUS "Lamina: no emulated CUDA tests, which need Thrust's headers and x86-64 Linux")
  return()
endif()

# Sets `result` to the flags that make the folders after it system folders.
function(system_folder_flags result)
  list(TRANSFORM ARGN REPLACE "/$" "")
  list(REMOVE_DUPLICATES ARGN)
  list(REMOVE_ITEM ARGN ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM ARGN PREPEND -isystem)
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

system_folder_flags(toolkit_flags ${CUDAToolkit_INCLUDE_DIRS} "${thrust_folder}")
set(emulator_flags -DLAMINA_WITH_CUDA -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP
    ${toolkit_flags} "-I${CMAKE_CURRENT_SOURCE_DIR}" -includesupport/cuda/launch.hpp)
lamina_write_flags(emulator_flags.txt ${emulator_flags})

file(GLOB sources CONFIGURE_DEPENDS support/cuda/*.cpp)
add_library(lamina_emulator STATIC ${sources})
target_compile_options(lamina_emulator PUBLIC ${emulator_flags})
target_link_libraries(lamina_emulator PUBLIC lamina::lamina lamina_warnings lamina_native)

# usage: add_emulated_suite(TARGET PREFIX GROUP...)
function(add_emulated_suite target prefix)
  add_suite(${target} cpp ${ARGN})
  target_link_libraries(${target} PRIVATE lamina_emulator)
  register_cases(${target} "${prefix}" emulated)
endfunction()

if(cuda_groups)
  add_emulated_suite(lamina_emulated_tests "emulated/" ${cuda_groups})
endif()

foreach(source IN LISTS cuda_programs)
  cmake_path(GET source STEM name)
  add_executable(emulated_${name} "${source}")
  target_link_libraries(emulated_${name} PRIVATE lamina_emulator)
  add_quiet_test(emulated/programs/${name} emulated_${name} emulated)
endforeach()

foreach(source IN LISTS cuda_mistakes)
  add_compile_fail_test("${source}" emulator_flags.txt)
endforeach()

if(NOT lamina_has_cudnn)
  return()
endif()
system_folder_flags(cudnn_flags "${lamina_cudnn_folder}")
list(APPEND cudnn_flags -DLAMINA_WITH_CUDNN)
lamina_write_flags(cudnn_flags.txt ${cudnn_flags})

# The calls that need a GPU are replaced. Those on descriptors reach the real library.
if(cudnn_groups)
  add_emulated_suite(lamina_emulated_cudnn_tests "emulated_cudnn/" ${cudnn_groups})
  file(GLOB sources CONFIGURE_DEPENDS support/cuda/cudnn/*.cpp)
  target_sources(lamina_emulated_cudnn_tests PRIVATE ${sources})
  target_compile_options(lamina_emulated_cudnn_tests PRIVATE ${cudnn_flags})
  target_link_libraries(lamina_emulated_cudnn_tests
                        PRIVATE "${lamina_cudnn_library}" ${CMAKE_DL_LIBS})
endif()
