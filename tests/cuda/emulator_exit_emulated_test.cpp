// To call CUDA once it has shut down is undefined. The emulator returns an error, which shows here.
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "lamina/backend/backend.hpp"
#include "lamina/core/storage.hpp"
#include "support/cuda/child.hpp"

namespace emulator_exit_test {

using namespace lamina;

// It is made before CUDA starts, and so is destroyed after CUDA stops.
struct Survivor {
  std::optional<detail::Storage<Cuda>> memory;
  std::optional<detail::cuda::Event> event;

  ~Survivor() {
    if (!memory) return;
    memory.reset();
    event.reset();
    std::fputs(cudaGetErrorName(cudaGetLastError()), stderr);
    std::_Exit(0);
  }
} survivor;

TEST_CASE("What outlives CUDA does not call it", "[cuda]") {
  const auto leave = [] {
    survivor.memory.emplace(64);
    survivor.event.emplace();
    cudaGetLastError();
    std::exit(1);
  };
  REQUIRE_THAT(emulator::in_child(leave), Contains("cudaSuccess") && Contains("exit 0"));
}

// This starts CUDA, so it must come after the survivor.
void* early_memory = nullptr;
const cudaError_t early_status = cudaMalloc(&early_memory, 4);
bool report_at_exit = false;

/// Runs after every exit handler, as the destructor of an object made before the first call does.
[[gnu::destructor]] void free_late() {
  if (!report_at_exit) return;
  std::fputs(cudaGetErrorName(cudaFree(early_memory)), stderr);
  std::_Exit(0);
}

TEST_CASE("emulator: it works before main, and unloads at exit", "[emulator]") {
  CHECK(early_status == cudaSuccess);
  const auto exit_normally = [] {
    report_at_exit = true;
    std::exit(0);
  };
  CHECK_THAT(emulator::in_child(exit_normally), Contains("cudaErrorCudartUnloading"));
}

}  // namespace emulator_exit_test
