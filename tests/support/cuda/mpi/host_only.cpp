// Stands in for the traps of a CUDA-aware MPI, through MPI's profiling interface. It claims to
// accept a GPU's memory and does not, as Open MPI 4 can, so a device pointer would crash the test.
// It also needs CUDA to be running in MPI_Finalize.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int MPIX_Query_cuda_support() { return 1; }

extern "C" int MPI_Finalize() {
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess) {
    std::fputs("MPI_Finalize was called after CUDA had shut down\n", stderr);
    std::_Exit(EXIT_FAILURE);
  }
  return PMPI_Finalize();
}
// NOLINTEND(readability-identifier-naming)
