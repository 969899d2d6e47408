// Counts the kernels in a training step of one of the benchmark's workloads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>

#include "../../benchmarks/workloads.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/emulator.hpp"

namespace kernel_count {

// Every kernel, copy, memset and call of a library counts as one. The emulator runs work only when
// the host waits, so a child process that never waits can use the workload's own batch size.
template <class Workload>
std::size_t kernels_in_a_step() {
  using namespace lamina;
  const std::string outcome = emulator::in_child([] {
    Model<typename Workload::Net, typename Workload::Input, Cuda> model;
    Trainer trainer{model, Workload::loss(), Workload::optimizer};
    const Batch<typename Workload::Input, Cuda> x(Workload::batch_size);
    const Batch<Shape<>, Cuda, std::int64_t> y(Workload::batch_size);
    for (int i = 0; i < 3; ++i) {
      emulator::reset_counters();
      trainer.step(x, y);
    }
    const emulator::Counters calls = emulator::counters();
    std::cerr << calls.launches + calls.graph_nodes + calls.device_copies + calls.pinned_uploads +
                     calls.pinned_downloads
              << ' ';
    _exit(calls.graph_launches == 1 ? 0 : 1);
  });
  REQUIRE_THAT(outcome, Catch::Matchers::Matches("[0-9]+ exit 0"));
  return std::stoul(outcome);
}

}  // namespace kernel_count
