# This file adds a placeholder for each kind of test that cannot be built here. CTest reports it as
# skipped, so that nobody takes a missing test for one that passed.

function(add_skipped_test name labels reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${reason}.")
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" SKIP_REGULAR_EXPRESSION "^Skipped: ")
endfunction()

set(no_cuda "the CUDA toolkit was not found, or LAMINA_WITH_CUDA is off")
set(no_mpi "MPI was not found, or LAMINA_WITH_MPI is off")

if(NOT lamina_has_cuda)
  add_skipped_test(emulated/all_cuda_tests emulated "${no_cuda}")
  add_skipped_test(nvcc/all_cuda_checks nvcc "${no_cuda}")
  add_skipped_test(gpu/all_cuda_tests gpu "${no_cuda}")
elseif(NOT TARGET lamina_emulator)
  set(no_cuda "the CUDA emulator needs Thrust's headers and x86-64 Linux")
  add_skipped_test(emulated/all_cuda_tests emulated "${no_cuda}")
elseif(NOT lamina_has_cudnn)
  add_skipped_test(emulated_cudnn/all_cudnn_tests emulated "cuDNN was not found")
endif()

if(NOT lamina_has_mpi)
  add_skipped_test(mpi/all_mpi_tests mpi "${no_mpi}")
endif()
