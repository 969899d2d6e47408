// Trains with one rank on each host, for tests/mpi/hosts.sh, and fails unless the weights match
// those of a single process. usage: hosts RUN_DIR [slowly]
//
// With `slowly`, the run creates the file RUN_DIR/ready after its second checkpoint. It then takes
// a second for each step, which gives the script time to break a host.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <lamina/lamina.hpp>
#include <thread>

using namespace lamina;

namespace {

// The gradients take 77 kB, which is more than MPI sends without waiting for the receiver.
using Net = Model<Sequential<Linear<256>, Tanh, Dropout<0.25>, Linear<10>>, Shape<64>>;
constexpr Index samples = 500;
constexpr FitOptions options{.epochs = 4, .batch_size = 34};
constexpr SGD descent{.lr = 0.05, .momentum = 0.9};

struct Pace {
  std::filesystem::path ready;
  bool slowly = false;
  Index first_step = 0;

  void on_step_end(const Progress& progress) {
    if (first_step == 0) first_step = progress.step;
    if (!slowly || progress.step <= 20) return;
    if (progress.rank == 0) std::ofstream{ready} << progress.step;
    std::this_thread::sleep_for(std::chrono::seconds{1});
  }
};

double distance(const Net& a, const Net& b) {
  double largest = 0;
  for (Index i = 0; i < a.parameters().size(); ++i) {
    const double gap = std::abs(a.parameters()(i) - b.parameters()(i));
    if (!(gap <= largest)) largest = gap;
  }
  return largest;
}

int ranks_on_this_host() {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  int size = 0;
  MPI_Comm_size(host, &size);
  MPI_Comm_free(&host);
  return size;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const MpiWorld world{{.timeout = std::chrono::seconds{10}}};
  if (ranks_on_this_host() != 1) return 3;
  const std::filesystem::path run = argv[1];

  Batch<Shape<64>> inputs(samples);
  fill_normal(inputs, Seed{1});
  Labels labels(samples);
  for (Index i = 0; i < samples; ++i) labels(i) = i % 10;
  const TensorDataset data{inputs, labels};

  Net model;
  Pace pace{.ready = run / "ready", .slowly = argc > 2};
  Trainer trainer{model, CrossEntropyLoss{}, descent, MpiAverage{world}};
  trainer.fit(data, options, Checkpoint{.directory = run / "checkpoints", .every_steps = 10}, pace);

  Net alone;
  Trainer{alone, CrossEntropyLoss{}, descent}.fit(data, options);
  const double error = distance(model, alone);
  const double moved = distance(model, Net{});
  if (world.rank() == 0) {
    save(model, run / "model.safetensors");
    std::cout << world.size() << " hosts trained from step " << pace.first_step
              << ". The weights moved by " << moved << ", and are within " << error
              << " of one process's\n";
  }
  return error < 1e-5 && moved > 0.1 ? 0 : 1;
}
