// The devices that the emulator pretends to have, and the failures that a test can ask for.
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/catch.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/gpu.hpp"

namespace emulator_machine_test {

using namespace emulator;
using emulator::launch_each;
using Index = std::ptrdiff_t;

TEST_CASE("emulator: a chosen call fails", "[emulator]") {
  const Gpu gpu;
  fail_call(2);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(cudaDeviceSynchronize() == cudaErrorUnknown);
  CHECK_FALSE(cancel_failure());

  fail_call("cublasSetStream");
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(cublasSetStream(gpu.blas, gpu.side) == CUBLAS_STATUS_EXECUTION_FAILED);

  fail_call(1);
  CHECK(cancel_failure());
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
}

TEST_CASE("emulator: the environment describes the machine", "[emulator]") {
  const auto count_with = [](const char* name, const char* value) {
    return in_child([&] {
      unsetenv("CUDA_VISIBLE_DEVICES");
      setenv("LAMINA_EMULATOR_DEVICES", "3", 1);
      setenv(name, value, 1);
      int count = -1;
      const cudaError_t status = cudaGetDeviceCount(&count);
      std::fprintf(stderr, "%s %d, ", cudaGetErrorName(status), count);
    });
  };
  CHECK(count_with("LAMINA_EMULATOR_NO_DRIVER", "1") == "cudaErrorInsufficientDriver -1, exit 0");
  CHECK(count_with("LAMINA_EMULATOR_DEVICES", "2") == "cudaSuccess 2, exit 0");
  CHECK(count_with("CUDA_VISIBLE_DEVICES", "2,0") == "cudaSuccess 2, exit 0");
  CHECK(count_with("CUDA_VISIBLE_DEVICES", "1,7,0") == "cudaSuccess 1, exit 0");
  CHECK_THAT(count_with("CUDA_VISIBLE_DEVICES", ""), Contains("cudaErrorNoDevice"));
}

TEST_CASE("emulator: streams and memory belong to one device", "[emulator]") {
  Gpu gpu;
  float* x = gpu.allocate(1);
  const std::string outcome = in_child([&] {
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("LAMINA_EMULATOR_DEVICES", "2", 1);
    std::fputs(cudaGetErrorName(cudaSetDevice(2)), stderr);
    ok(cudaSetDevice(1));
    launch_each(gpu.stream, 1, [](Index) {});
    std::fputs(cudaGetErrorName(cudaGetLastError()), stderr);
    launch_each(nullptr, 1, [=](Index) { *x = 0; });
  });
  CHECK_THAT(outcome, Contains("cudaErrorInvalidDevice") && Contains("InvalidResourceHandle"));
  CHECK_THAT(outcome, aborts_with("a kernel on device 1 was given memory of device 0"));
}

}  // namespace emulator_machine_test
