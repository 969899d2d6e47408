# The tests of the CUDA back end that need no GPU. The C++ compiler builds them against the
# toolkit's headers and the emulator in support/cuda/.
if(NOT (lamina_has_cuda AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
        AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"))
  message(STATUS "Lamina: no emulated CUDA tests, which need the toolkit on x86-64 Linux")
  return()
endif()

# Thrust moved into cccl/ in CUDA 13.
find_path(LAMINA_THRUST_INCLUDE_DIR thrust/version.h REQUIRED NO_DEFAULT_PATH
          PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
mark_as_advanced(LAMINA_THRUST_INCLUDE_DIR)

# Sets `result` to the flags that make the folders after it system folders.
function(system_folder_flags result)
  list(REMOVE_DUPLICATES ARGN)
  list(REMOVE_ITEM ARGN ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM ARGN PREPEND -isystem)
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

system_folder_flags(toolkit_flags ${CUDAToolkit_INCLUDE_DIRS} "${LAMINA_THRUST_INCLUDE_DIR}")
set(emulator_flags -DLAMINA_WITH_CUDA -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP
    ${toolkit_flags} "-I${CMAKE_CURRENT_SOURCE_DIR}" -includesupport/cuda/launch.hpp)
lamina_write_flags(emulator_flags.txt ${emulator_flags})

file(GLOB sources CONFIGURE_DEPENDS support/cuda/*.cpp)
add_library(lamina_emulator STATIC ${sources})
target_compile_options(lamina_emulator PUBLIC ${emulator_flags})
target_link_libraries(lamina_emulator PUBLIC lamina::lamina lamina_warnings lamina_native)

if(lamina_has_cudnn)
  system_folder_flags(cudnn_flags "${LAMINA_CUDNN_INCLUDE_DIR}")
  lamina_write_flags(cudnn_flags.txt -DLAMINA_WITH_CUDNN ${cudnn_flags})
endif()
