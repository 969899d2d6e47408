# These tests check the generator of the single header, and run a slice of the other folders' tests
# against the header that it wrote.

lamina_add_script_test(single_header/is_current ../../cmake/amalgamate.cmake CHECK=ON)
lamina_add_script_test(single_header/amalgamation amalgamation.cmake
  "COMPILER=${CMAKE_CXX_COMPILER}" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch")
set_tests_properties(single_header/is_current single_header/amalgamation
                     PROPERTIES LABELS single_header)

# The tests include the library's headers one by one, so each header gets a stand-in of the same name
# that includes the single header.
set(forwarding "${CMAKE_CURRENT_BINARY_DIR}/forwarding")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/include"
     "${PROJECT_SOURCE_DIR}/include/*.hpp")
list(REMOVE_ITEM headers lamina/lamina.hpp lamina/core/version.hpp)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT "${forwarding}/${header}" CONTENT "#include \"single_header/guard.hpp\"\n")
endforeach()

# scripts/lint checks these files in their own folders.
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)

# This is lamina_test_support with recording.cpp, its only file that uses Lamina, compiled again.
# The linker could otherwise take inline functions from the first object, which came from include/.
add_library(lamina_single_header_support OBJECT EXCLUDE_FROM_ALL ../support/recording.cpp)
target_sources(lamina_single_header_support INTERFACE
               "$<FILTER:$<TARGET_OBJECTS:lamina_test_support>,EXCLUDE,/recording[^/]*$>")
target_include_directories(lamina_single_header_support
                           PUBLIC "${forwarding}" "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(lamina_single_header_support PUBLIC
                           $<TARGET_PROPERTY:lamina_test_support,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(lamina_single_header_support
                      PUBLIC lamina_single_header lamina_catch2 lamina_warnings lamina_native)

# usage: add_slice(TARGET EXTENSION FILE...)
# Adds a Catch2 program that uses the single header. The paths of the files are relative to tests/.
function(add_slice target extension)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/tests/")
  set(${target}_${extension} ${ARGN})
  add_suite(${target} ${extension} ${target})
  set_property(TARGET ${target} PROPERTY LINK_LIBRARIES lamina_single_header_support)
endfunction()

# nvcc compiles and links this program, but nothing runs it.
if(LAMINA_CHECK_NVCC)
  add_slice(lamina_single_header_nvcc_tests cu optim/pytorch_test.cpp)
  lamina_use_nvcc(lamina_single_header_nvcc_tests
                  "lamina_cuda_dependencies")
endif()

if(LAMINA_TEST_FOLDERS AND NOT "single_header" IN_LIST LAMINA_TEST_FOLDERS)
  return()
endif()

# The generator only moves text, so the slice has the tests that depend most on the order of that
# text: those of the parts that a macro switches on, and those that use every folder of the source.
add_slice(lamina_single_header_tests cpp
  io/format_test.cpp io/image_test.cpp io/mnist_test.cpp model/pytorch_test.cpp
  train/checkpoint_test.cpp)
register_cases(lamina_single_header_tests "single_header/" single_header)

# In CI, tests/api/ compiles the single header's parts for CUDA and MPI, and nothing runs them.
if(NOT LAMINA_EXTRA_TESTS)
  return()
endif()

if(TARGET lamina_emulator)
  # Linking lamina_emulator directly would put include/ on the include path.
  add_library(lamina_emulator_alone INTERFACE)
  target_link_libraries(lamina_emulator_alone INTERFACE $<LINK_ONLY:lamina_emulator>)
  target_compile_options(lamina_emulator_alone INTERFACE ${emulator_flags})

  add_slice(lamina_single_header_emulated_tests cpp cuda/shapes_test.cpp train/checkpoint_test.cpp)
  target_link_libraries(lamina_single_header_emulated_tests PRIVATE lamina_emulator_alone)
  register_cases(lamina_single_header_emulated_tests "single_header/emulated/" single_header)
else()
  add_skipped_test(single_header/emulated single_header "${no_cuda}")
endif()

if(NOT lamina_has_mpi)
  add_skipped_test(mpi/single_header "mpi;single_header" "${no_mpi}")
elseif(COMMAND add_mpi_test)
  add_slice(lamina_single_header_mpi_tests cpp mpi/policies_test.cpp)
  target_link_libraries(lamina_single_header_mpi_tests PRIVATE lamina_mpi_dependencies)
  add_mpi_test(single_header 2 vader lamina_single_header_mpi_tests "[any]")
  set_tests_properties(mpi/single_header PROPERTIES LABELS "mpi;single_header")
endif()
