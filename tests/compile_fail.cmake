# This file registers the programs in compile_fail/, each of which has a mistake that must give one
# short compile error. Those that need CUDA are left in `cuda_mistakes`, for emulated.cmake.

# Reading the headers is most of each test, so g++ precompiles lamina.hpp. With the extra tests, each
# program is compiled exactly as it is written.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT LAMINA_EXTRA_TESTS)
  set(precompiled_library "${CMAKE_CURRENT_BINARY_DIR}/precompiled/library.hpp")
  file(CONFIGURE OUTPUT "${precompiled_library}" CONTENT "#include \"lamina/lamina.hpp\"\n")
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/*.hpp")
  add_custom_command(OUTPUT "${precompiled_library}.gch"
    COMMAND "${CMAKE_COMMAND}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
            "-DFLAGS_FILE=${PROJECT_BINARY_DIR}/library_flags.txt"
            "-DHEADER=${precompiled_library}"
            -P "${CMAKE_CURRENT_SOURCE_DIR}/compile_fail/precompile.cmake"
    DEPENDS "${precompiled_library}" "${PROJECT_BINARY_DIR}/library_flags.txt" ${headers} VERBATIM)
  add_custom_target(precompiled_for_compile_fail ALL DEPENDS "${precompiled_library}.gch")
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
