// Times Lamina's training step on the CPU. It runs alone, for profiling, or under
// scripts/benchmark.
//
// By default it has tiny, mlp, lenet, convnet and resnet20. To build it for any one type of
// workloads.hpp or traced_workloads.hpp, such as ResNet18, Lstm or Vae, name that type:
//
//   g++ -std=c++20 -O3 -DNDEBUG -march=native -pthread -Iinclude -isystem /usr/include/eigen3
//       -DLAMINA_WORKLOAD=ResNet18 benchmarks/main.cpp
//
// Only such a build has --precision bf16 and --predict, which keeps the default one
// quick to compile. -DLAMINA_NO_PREDICTOR leaves out --predict.
#include <array>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "arguments.hpp"
#include "peak.hpp"
#include "prediction.hpp"
#include "session.hpp"
#include "timing.hpp"
#include "traced_workloads.hpp"
#include "workloads.hpp"

#if defined(LAMINA_WITH_MPI)
#include "mpi/ranks.hpp"
#endif

#if !defined(LAMINA_COMPILER)
#define LAMINA_COMPILER "an unnamed compiler"
#endif

namespace benchmarks {
namespace {

constexpr std::string_view usage = R"(usage: lamina_benchmark [OPTION...] [WORKLOAD...]
Prints the median time of a training step of each workload, by default of all.

  --seconds S    time each workload for S seconds, after a quarter as long to warm up (default: 2)
  --threads N    use N threads (default: all cores); tiny always uses one
  --batch N      use batches of N random samples, in place of the workload's number
  --predict      time Predictor, on one sample and one thread, in place of training
  --precision P  float32 (the default) or bf16
  --from FOLDER  start from FOLDER's weights.safetensors and batch.safetensors
  --list         print each workload's name, threads and batch size as JSON
  --results      print its logits and first three losses as JSON
  --times        print the time of its every step, the CPU's peak rate and the peak memory as JSON

Under mpirun, for mlp, convnet and resnet20, these print JSON. Rank R starts from FOLDER/R.

  --ranks HOW       averaged, with MpiAverage, or independent
  --bucket-bytes N  MpiAverage's bucket_bytes
  --compress        MpiAverage's compress
)";

enum class Report { summary, list, results, times };
enum class Rounding { none, bf16 };
enum class Ranks { none, averaged, independent };

struct Options {
  double seconds = 2;
  int threads = get_num_threads();
  Index batch = 0;  // or the workload's
  bool predict = false;
  Rounding rounding = Rounding::none;
  std::string folder;
  Report report = Report::summary;
  Ranks ranks = Ranks::none;
  Index bucket_bytes = 0;  // or the default
  bool compress = false;
};

// A Bf16 model stays in float32 on a processor that would gain nothing from bfloat16.
bool uses_bfloat16(const Options& options) {
  return options.rounding == Rounding::bf16 && build_info().bf16;
}

double peak_rate(const Options& options) {
  if (uses_bfloat16(options)) return peak_of<Bfloat16Instruction>(get_num_threads());
  return peak_of<Float32Instruction>(get_num_threads());
}

void print_results(auto& session, std::ostream& out) {
  const auto logits = session.logits();
  const std::array losses{session.run(1), session.run(1), session.run(1)};
  out << R"({"flops":)" << static_cast<Index>(session.flops())  //
      << R"(,"logits":)" << json_array(logits)                  //
      << R"(,"losses":)" << json_array(losses) << "}\n";
}

void print_timing(auto& session, std::string_view name, const Options& options) {
  session.time(options.seconds / 4, 2);
  const std::vector<double> times = session.time(options.seconds, 3);
  const double peak = peak_rate(options);
  if (options.report == Report::times) {
    std::cout << R"({"loss":)" << session.loss() << R"(,"peak":)" << peak  //
              << R"(,"memory":)" << peak_memory()                          //
              << R"(,"times":)" << json_array(times) << "}\n";
    return;
  }
  const double step = median(times);
  const double rate = session.flops() / step;
  std::cout << std::left << std::setw(12) << name << std::right << std::fixed
            << std::setprecision(4) << std::setw(10) << step * 1e3 << " ms"  //
            << std::setprecision(1) << std::setw(8) << rate / 1e9 << " GFLOP/s";
  std::cout << std::setw(6) << 100 * rate / peak << "% of " << peak / 1e9 << "  threads "
            << get_num_threads() << ", steps " << times.size();
  std::cout << ", loss " << std::setprecision(3) << session.loss() << '\n';
}

template <class Workload, class... Precision>
void measure(const Options& options) {
  Session<Workload, SingleProcess, Precision...> session{options.folder, {}, options.batch};
  if (options.report == Report::results) {
    print_results(session, std::cout);
  } else {
    print_timing(session, Workload::name, options);
  }
}

template <class Workload>
void measure_bf16([[maybe_unused]] const Options& options) {
#if defined(LAMINA_WORKLOAD)
  measure<Workload, Bf16>(options);
#else
  throw std::invalid_argument("bf16 needs a build with -DLAMINA_WORKLOAD");
#endif
}

template <class Workload>
void measure_prediction([[maybe_unused]] const Options& options) {
#if defined(LAMINA_WORKLOAD) && !defined(LAMINA_NO_PREDICTOR)
  Prediction<Workload> prediction{options.folder};
  if (options.report == Report::results) {
    std::cout << R"({"logits":)" << json_array(prediction.logits()) << "}\n";
    return;
  }
  const auto times = time_calls([&] { prediction.run(); }, options.seconds);
  if (options.report == Report::times) {
    std::cout << R"({"times":)" << json_array(times) << "}\n";
  } else {
    std::cout << Workload::name << ": " << median(times) * 1e6 << " us a prediction\n";
  }
#else
  throw std::invalid_argument(
      "--predict needs a build with -DLAMINA_WORKLOAD and without "
      "-DLAMINA_NO_PREDICTOR");
#endif
}

#if defined(LAMINA_WITH_MPI)
template <class Workload, class Policy>
void measure_on(const MpiWorld& world, const Policy& policy, const Options& options) {
  std::filesystem::path folder = options.folder;
  if (!folder.empty()) folder /= std::to_string(world.rank());
  Session<Workload, Policy> session{folder, policy};
  std::ostringstream out;
  if (options.report == Report::results) {
    print_results(session, out);
  } else {
    const double step = time_step(world, session, options.seconds);
    out << R"({"loss":)" << session.loss() << R"(,"times":[)" << step              //
        << R"(],"batch":)" << Workload::batch_size                                 //
        << R"(,"gradient_bytes":)" << session.parameters() * Index{sizeof(float)}  //
        << R"(,"allreduce":)" << time_allreduce(world, session.parameters()) << "}\n";
  }
  if (world.rank() == 0) std::cout << out.str();
}
#endif

template <class Workload>
void measure_ranks([[maybe_unused]] const Options& options) {
#if defined(LAMINA_WITH_MPI)
  if constexpr (Workload::on_ranks) {
    const MpiWorld world;
    MpiAverageOptions settings{.compress = options.compress};
    if (options.bucket_bytes > 0) settings.bucket_bytes = options.bucket_bytes;
    if (options.ranks == Ranks::averaged) {
      measure_on<Workload>(world, MpiAverage{world, settings}, options);
    } else {
      measure_on<Workload>(world, SingleProcess{}, options);
    }
  } else {
    throw std::invalid_argument("--ranks does not time " + std::string{Workload::name});
  }
#else
  throw std::invalid_argument("--ranks needs a build with MPI");
#endif
}

template <class Workload>
void run(const Options& options) {
  set_num_threads(Workload::single_threaded ? 1 : options.threads);
  if (options.report == Report::list) {
    std::cout << R"({"name":")" << Workload::name << R"(","threads":)" << get_num_threads()
              << R"(,"batch":)" << Workload::batch_size                            //
              << R"(,"bfloat16":)" << (uses_bfloat16(options) ? "true" : "false")  //
              << R"(,"compiler":")" << LAMINA_COMPILER << "\"}\n";
    return;
  }
  if (options.predict) {
    if constexpr (Workload::classifies) return measure_prediction<Workload>(options);
    throw std::invalid_argument("--predict does not time " + std::string{Workload::name});
  }
  if (options.ranks != Ranks::none) return measure_ranks<Workload>(options);
  if (options.rounding == Rounding::bf16) return measure_bf16<Workload>(options);
  measure<Workload>(options);
}

struct Entry {
  std::string_view name;
  void (*run)(const Options&);
};

template <class... Workloads>
constexpr std::array entries_for{Entry{Workloads::name, run<Workloads>}...};
#if defined(LAMINA_WORKLOAD)
constexpr auto workloads = entries_for<LAMINA_WORKLOAD>;
#else
constexpr auto workloads = entries_for<Tiny, Mlp, LeNet, ConvNet, ResNet20>;
#endif

Entry workload_named(const std::string& name) {
  std::string known;
  for (const Entry& entry : workloads) {
    if (entry.name == name) return entry;
    known.append(" ").append(entry.name);
  }
  throw std::invalid_argument(name + " is not an option, nor one of the workloads:" + known);
}

Rounding rounding_named(const std::string& precision) {
  if (precision == "float32") return Rounding::none;
  if (precision == "bf16") return Rounding::bf16;
  throw std::invalid_argument(precision + " is not float32 or bf16");
}

Ranks ranks_named(const std::string& how) {
  if (how == "averaged") return Ranks::averaged;
  if (how == "independent") return Ranks::independent;
  throw std::invalid_argument(how + " is not averaged or independent");
}

void run_command(Arguments words) {
  Options options;
  std::vector<Entry> chosen;
  while (!words.empty()) {
    const std::string word = words.next();
    if (word == "--help" || word == "-h") {
      std::cout << usage;
      return;
    }
    if (word == "--seconds") {
      options.seconds = words.positive<double>();
    } else if (word == "--threads") {
      options.threads = words.positive<int>();
    } else if (word == "--batch") {
      options.batch = words.positive<Index>();
    } else if (word == "--predict") {
      options.predict = true;
    } else if (word == "--precision") {
      options.rounding = rounding_named(words.value());
    } else if (word == "--from") {
      options.folder = words.value();
    } else if (word == "--ranks") {
      options.ranks = ranks_named(words.value());
    } else if (word == "--bucket-bytes") {
      options.bucket_bytes = words.positive<Index>();
    } else if (word == "--compress") {
      options.compress = true;
    } else if (word == "--list") {
      options.report = Report::list;
    } else if (word == "--results") {
      options.report = Report::results;
    } else if (word == "--times") {
      options.report = Report::times;
    } else {
      chosen.push_back(workload_named(word));
    }
  }
  if (options.batch > 0 && (!options.folder.empty() || options.ranks != Ranks::none)) {
    throw std::invalid_argument("--batch goes with neither --from nor --ranks");
  }
  if (options.rounding != Rounding::none && (options.predict || options.ranks != Ranks::none)) {
    throw std::invalid_argument("--predict and --ranks are only for float32");
  }
  if (chosen.empty()) chosen.assign(workloads.begin(), workloads.end());
  for (const Entry& entry : chosen) {
    entry.run(options);
    std::cout.flush();
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return benchmarks::run_program(benchmarks::run_command, argc, argv);
}
