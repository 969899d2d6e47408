# This file registers the programs in compile_fail/, each of which has a mistake that must give one
# short compile error. Those that need CUDA are left in `cuda_mistakes`, for emulated.cmake.

# Reading Eigen and the standard library is about half of each test, so g++ precompiles them.
# Lamina's own headers are left out, so that a test never sees an old version of them.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(precompiled_dependencies "${CMAKE_CURRENT_BINARY_DIR}/precompiled/dependencies.hpp")
  set(headers Eigen/Core algorithm chrono filesystem fstream functional iostream map memory mutex
              optional span sstream thread vector)
  list(TRANSFORM headers REPLACE "^.+$" "#include <\\0>\n")
  string(JOIN "" lines ${headers})
  file(CONFIGURE OUTPUT "${precompiled_dependencies}" CONTENT "@lines@" @ONLY)
  add_custom_command(OUTPUT "${precompiled_dependencies}.gch"
    COMMAND "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
            "-DFLAGS_FILE=${PROJECT_BINARY_DIR}/library_flags.txt"
            "-DHEADER=${precompiled_dependencies}"
            -P "${CMAKE_CURRENT_SOURCE_DIR}/compile_fail/precompile.cmake"
    DEPENDS "${precompiled_dependencies}" "${PROJECT_BINARY_DIR}/library_flags.txt" VERBATIM)
  add_custom_target(precompiled_dependencies ALL DEPENDS "${precompiled_dependencies}.gch")
endif()

file(GLOB mistakes CONFIGURE_DEPENDS compile_fail/*.cpp)
file(GLOB cuda_mistakes CONFIGURE_DEPENDS compile_fail/cuda_*.cpp)
list(REMOVE_ITEM mistakes ${cuda_mistakes})

# The short set of tests has one mistake from each part of the library.
if(NOT LAMINA_ALL_TESTS)
  string(JOIN "|" chosen augment_flat_input conv_on_flat_input deep_mistake_does_not_cascade
         fit_wrong_data fixed_width forward_shapes graph_unknown_source mse_broadcast option_unknown
         own_layer_without_backward tensor_add_shapes)
  list(FILTER mistakes INCLUDE REGEX "/(${chosen})\\.cpp$")
endif()
foreach(source IN LISTS mistakes)
  add_compile_fail_test("${source}")
endforeach()
