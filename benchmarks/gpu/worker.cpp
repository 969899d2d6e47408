// Trains one workload on a GPU, as a worker of gpu.py. -DLAMINA_WORKLOAD names the workload's type.
//
// usage: worker PRECISION [FOLDER]
//
// With a folder, it starts from the weights and the batch in it, and answers requests. Without one,
// it prints the time of a step, and then its kernels as JSON.
#include "../worker.hpp"

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>

#include "../arguments.hpp"
#include "../session.hpp"
#include "../traced_workloads.hpp"
#include "../workloads.hpp"

#if defined(LAMINA_HAS_CUPTI)
#include "kernel_list.hpp"
#endif

namespace benchmarks {
namespace {

using Workload = LAMINA_WORKLOAD;

// Returns the kernels of one step as JSON. The list is empty if the toolkit has no CUPTI.
std::string kernels_of(auto& session) {
  session.run(1);
#if defined(LAMINA_HAS_CUPTI)
  return KernelList::of([&] { session.run(1); });
#else
  return "[]";
#endif
}

template <class... Precision>
void train(const std::string& folder) {
  Session<Workload, SingleProcess, Precision...> session{folder};
  const auto time = [&](double seconds) {
    session.time(seconds / 4, 1);
    return session.time(seconds, 3);
  };
  if (folder.empty()) {
    std::cout << Workload::name << ": " << median(time(0.2)) * 1e6 << " us a step\n";
    std::cout << kernels_of(session) << '\n';
    return;
  }
  std::string results = json_field("logits", session.logits());
  results += ',' + json_field("losses", std::array{session.run(1), session.run(1), session.run(1)});
  results += R"(,"flops":)" + std::to_string(static_cast<Index>(session.flops()));
  const auto timing = [&](double seconds) {
    const std::string times = json_field("times", time(seconds));
    return times + R"(,"loss":)" + std::to_string(session.loss());
  };
  const auto kernels = [&](double /*seconds*/) { return R"("kernels":)" + kernels_of(session); };
  serve({{"step", {results, timing}}, {"kernels", {R"("logits":[])", kernels}}});
}

void run_command(Arguments words) {
  const std::string precision = words.empty() ? "" : words.next();
  const std::string folder = words.empty() ? "" : words.next();
  if (precision == "float32") {
    train(folder);
  } else if (precision == "tf32") {
    train<Tf32>(folder);
  } else if (precision == "bf16") {
    train<Bf16>(folder);
  } else {
    throw std::invalid_argument("the first argument must be float32, tf32 or bf16");
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return benchmarks::run_program(benchmarks::run_command, argc, argv);
}
