# This file adds the tests of the CUDA back end that need no GPU. The host's C++ compiler builds them
# against the toolkit's headers, and links them with the emulator in support/cuda/.

# Thrust moved into cccl/ in CUDA 13.
find_path(thrust_folder thrust/version.h PATHS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl
          NO_DEFAULT_PATH NO_CACHE)
if(NOT (thrust_folder AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
        AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"))
  message(STATUS "Lamina: no emulated CUDA tests, which need Thrust's headers and x86-64 Linux")
  return()
endif()

# usage: system_folder_flags(RESULT FOLDER...)
# Sets RESULT to an -isystem flag for each folder that the compiler does not search anyway.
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

# product.cpp has a private copy of Eigen, so it is not joined with the other files.
file(GLOB sources CONFIGURE_DEPENDS support/cuda/*.cpp)
list(FILTER sources EXCLUDE REGEX "/product\\.cpp$")
join_sources(joined support/emulator.cpp ${sources})
add_library(lamina_emulator STATIC "${joined}" support/cuda/product.cpp)
target_compile_options(lamina_emulator PUBLIC ${emulator_flags})
target_link_libraries(lamina_emulator PUBLIC lamina::lamina lamina_warnings lamina_native)

# usage: add_emulated_suite(TARGET PREFIX GROUP...)
function(add_emulated_suite target prefix)
  add_precompiled_suite(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE lamina_emulator)
  register_cases(${target} "${prefix}" emulated)
endfunction()

# The short set of tests has every kernel, and the back end's own tests, which train models.
set(groups ${cuda_groups})
if(NOT LAMINA_ALL_TESTS)
  list(FILTER groups INCLUDE REGEX "^(typed_backend|cuda)$")
endif()

# These files test what is the same on every device, such as planning and the rules of derivatives.
# CI runs them on the CPU, and the other files of their folders reach the same CUDA kernels.
string(JOIN "|" chosen
  "layers/(convolution_gradients|gradients)"
  "model/(composition|layer_mistakes|named|temporaries)"
  "trace/(batch_splitting|checkpoint|function_operands|grad|grad_layers|planning|pointwise_rules)"
  "trace/(resnet_block|weights)"
  "train/(coupled_loss|own_parts|standardize_fit)")
set(typed_extra_cpp "")
foreach(group IN LISTS groups)
  list(APPEND typed_extra_cpp ${${group}_cpp})
  list(FILTER ${group}_cpp EXCLUDE REGEX "/(${chosen})_test\\.cpp$")
endforeach()
list(FILTER typed_extra_cpp INCLUDE REGEX "/(${chosen})_test\\.cpp$")
if(cuda IN_LIST groups)
  list(APPEND typed_extra_cpp "${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernel_count_extra.cpp")
endif()
if(LAMINA_EXTRA_TESTS AND typed_extra_cpp)
  list(APPEND groups typed_extra)
endif()
if(groups)
  add_emulated_suite(lamina_emulated_tests "emulated/" ${groups})
endif()
if(NOT LAMINA_ALL_TESTS)
  return()
endif()

if(LAMINA_EXTRA_TESTS)
  foreach(source IN LISTS cuda_programs)
    cmake_path(GET source STEM name)
    add_executable(emulated_${name} "${source}")
    target_link_libraries(emulated_${name} PRIVATE lamina_emulator)
    add_quiet_test(emulated/programs/${name} emulated_${name} emulated)
  endforeach()
endif()

foreach(source IN LISTS cuda_mistakes)
  add_compile_fail_test("${source}" emulator_flags.txt)
endforeach()

if(NOT lamina_has_cudnn)
  return()
endif()
system_folder_flags(cudnn_flags "${lamina_cudnn_folder}")
list(APPEND cudnn_flags -DLAMINA_WITH_CUDNN)
lamina_write_flags(cudnn_flags.txt ${cudnn_flags})

# The emulator replaces the calls of cuDNN that need a GPU. The calls that only build descriptors
# reach the real library.
if(cudnn_groups)
  file(GLOB sources CONFIGURE_DEPENDS support/cuda/cudnn/*.cpp)
  add_library(lamina_cudnn_emulator OBJECT ${sources})
  target_compile_options(lamina_cudnn_emulator PUBLIC ${cudnn_flags})
  target_link_libraries(lamina_cudnn_emulator PUBLIC lamina_emulator)
  add_emulated_suite(lamina_emulated_cudnn_tests "emulated_cudnn/" ${cudnn_groups})
  target_link_libraries(lamina_emulated_cudnn_tests
                        PRIVATE lamina_cudnn_emulator "${lamina_cudnn_library}" ${CMAKE_DL_LIBS})
endif()
