// Whole jobs: the ways that one can go wrong, and the ways that a world can start.
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <lamina/lamina.hpp>
#include <stdexcept>
#include <string_view>
#include <thread>

using namespace lamina;

namespace {

using Net = Model<Linear<2>, Shape<3>>;

void announce(std::string_view message) {
  std::cout << "mishap at " << std::time(nullptr) << ", expect <" << message << ">\n" << std::flush;
}

void stall() {
  announce("more than the timeout of 1.5 s");
  std::this_thread::sleep_for(std::chrono::minutes{1});
}

// These samples stall the worker of rank 2, while the server waits for its gradient.
struct StallingData {
  using Input = Shape<3>;
  using Target = Shape<2>;
  int rank;

  static Index size() { return 8; }
  void read(const auto& sample) const {
    if (rank == 2) stall();
    fill(sample.input, 0);
    fill(sample.target, 0.5);
  }
};

struct Saboteur {
  std::string_view mishap;
  int rank;
  const Net* model;

  void on_epoch_end(const Progress& progress) const {
    if (progress.rank != rank || progress.epoch < 2) return;
    if (mishap == "cannot_write") {
      announce("/dev/null");
      save(*model, "/dev/null/model.safetensors");
    }
    if (mishap.ends_with("killed")) {
      announce("");
      std::raise(SIGKILL);
    }
    if (mishap == "stalls") stall();
    if (mishap == "exits") {
      announce("");
      std::exit(0);
    }
    announce("the sky fell");
    throw std::runtime_error("the sky fell");
  }
};

template <class Policy>
void train(const MpiWorld& world, std::string_view mishap, int rank) {
  Net model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}, Policy{world}};
  const TensorDataset data{Batch<Shape<3>>(8), Labels(8)};
  const Saboteur saboteur{mishap, rank, &model};
  // The other ranks are told of an error inside fit, but not of one between calls.
  if (mishap.starts_with("caught") || mishap == "worker_leaves") {
    trainer.fit(data);
    saboteur.on_epoch_end({.epoch = 2, .rank = world.rank()});
  }
  trainer.fit(data, {.epochs = 1'000'000'000}, saboteur);
}

int reporting(const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 0;  // the job must fail even so
}

bool throws(std::string_view message, const auto& work) {
  try {
    work();
  } catch (const Error& error) {
    return std::string_view{error.what()}.find(message) != std::string_view::npos;
  }
  return false;
}

// Ranks 0 and 1 train together, and rank 2 alone.
bool adopts() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm some = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &some);
  bool right = false;
  {
    const MpiWorld world{some};
    Net model{Seed{rank}};
    const Trainer trainer{model, CrossEntropyLoss{}, SGD{}, MpiAverage{world}};
    right = world.size() == (rank < 2 ? 2 : 1) && model.seed().value == (rank < 2 ? 0U : 2U);
  }
  return MPI_Barrier(some) == MPI_SUCCESS && MPI_Finalize() == MPI_SUCCESS && right;
}

// However the launcher bound the ranks, they use all its cores and no more.
bool threads() {
  const MpiWorld world;
  const int cores =
      (std::min)(detail::mpi::count_of(detail::allowed_cores(true)), detail::cpu_quota());
  const int expected =
      std::getenv("OMP_NUM_THREADS") ? get_num_threads() : (std::max)(1, cores / world.size());
  return get_num_threads() == expected &&
         detail::mpi::count_of(detail::allowed_cores()) >= expected;
}

// The timeout does not limit a barrier, and must be positive.
bool patient() {
  const MpiWorld world{{.timeout = std::chrono::milliseconds{100}}};
  if (world.rank() == 0) std::this_thread::sleep_for(std::chrono::seconds{1});
  world.barrier();
  return throws("positive timeout", [] { const MpiWorld other{{.timeout = {}}}; });
}

bool wrong_thread() {
  const MpiWorld world;
  bool refused = false;
  std::thread{[&] {
    refused = throws("the thread that initialised MPI", [] { const MpiWorld other; });
  }}.join();
  return refused;
}

void serve_a_stalling_worker(const MpiWorld& world) {
  Net model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}, MpiParameterServer{world}};
  trainer.fit(StallingData{world.rank()}, {.batch_size = 2});
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view mishap = argv[1];
  if (mishap == "adopts") return adopts() ? 0 : 1;
  if (mishap == "threads") return threads() ? 0 : 1;
  if (mishap == "patient") return patient() ? 0 : 1;
  if (mishap == "wrong_thread") return wrong_thread() ? 0 : 1;
  if (mishap == "caught_outside")
    return reporting([&] { train<MpiAverage>(MpiWorld{}, mishap, 1); });
  MpiWorldOptions options;
  if (mishap.ends_with("stalls")) options.timeout = std::chrono::milliseconds{1500};
  const MpiWorld world{options};
  if (mishap == "worker_stalls") serve_a_stalling_worker(world);
  if (mishap == "caught_inside") return reporting([&] { train<MpiAverage>(world, mishap, 2); });
  if (mishap == "worker_leaves")
    return reporting([&] { train<MpiParameterServer>(world, mishap, 1); });
  if (mishap == "server_killed") train<MpiParameterServer>(world, mishap, 0);
  train<MpiAverage>(world, mishap, mishap == "cannot_write" ? 0 : 1);
}
