# This runs a slice of the tests against the headers alone, which is how Lamina is used by default.
#
# The slice also gives the compiler a chance to warn about Lamina's code. The other suites take much
# of that code from the static library of lamina::precompiled, which is compiled without warnings.
if(LAMINA_TEST_FOLDERS AND NOT "header_only" IN_LIST LAMINA_TEST_FOLDERS)
  return()
endif()

# These files reach each part of that library: the kernels, the planner, the training loop, and the
# readers and writers of files.
set(header_only_cpp
  layers/pytorch_fusion_test.cpp layers/normalisation_test.cpp layers/attention_test.cpp
  train/fit_test.cpp train/scheduled_fit_test.cpp io/csv_test.cpp io/npy_test.cpp)
list(TRANSFORM header_only_cpp PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
add_suite(lamina_header_only_tests cpp header_only)
target_link_libraries(lamina_header_only_tests PRIVATE lamina::lamina)
register_cases(lamina_header_only_tests "header_only/" header_only)
