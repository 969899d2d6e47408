#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "mpi/world.hpp"
#include "support/fashion_mnist.hpp"
#include "support/sanitizers.hpp"

namespace parameter_server_cpu_test {

using namespace lamina;
using namespace support;

TEST_CASE("In any order of arrival, each batch is used once and within the bound", "[any]") {
  const int workers = GENERATE(1, 2, 5);
  const Index bound = GENERATE(0, 1, 3, 20);
  detail::Dispatcher dispatcher{{.begin = 0, .end = 60}, workers, bound};
  std::minstd_rand random{7};
  std::vector<std::pair<int, Index>> working;  // and the updates before they began
  std::multiset<Index> used;
  Index stalest = 0;
  while (true) {
    while (const auto job = dispatcher.next_job()) working.emplace_back(job->worker, used.size());
    if (working.empty()) break;
    const auto next = working.begin() + static_cast<Index>(random() % working.size());
    if (const auto batch = dispatcher.finish_job(next->first)) {
      stalest = (std::max)(stalest, std::ssize(used) - next->second);
      used.insert(*batch);
    }
    working.erase(next);
  }
  CHECK_FALSE(dispatcher.busy());
  CHECK(stalest <= bound);
  CHECK(used.size() == 60);
  CHECK(std::set(used.begin(), used.end()).size() == 60);
}

// Rank 2 does not finish reading its first sample until rank 0 has made every update.
struct Stuck {
  using Input = Shape<1>;
  using Target = Shape<1>;
  Index* reads;

  static Index size() { return 30; }
  void read(const auto& /*sample*/) const {
    if (++*reads > 1 || world().rank() != 2) return;
    MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
};

struct Release {
  static void on_step_end(const Progress& progress) {
    if (progress.step == progress.steps) MPI_Send(nullptr, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
  }
};

using Line = Model<Linear<1>, Shape<1>>;

TEST_CASE("A worker that is stuck does not hold up the others", "[3]") {
  Index reads = 0;
  Line model;
  Trainer trainer{model, MSELoss{}, SGD{}, MpiParameterServer{world(), {.staleness = 2}}};
  trainer.fit(Stuck{&reads}, {.batch_size = 1}, Release{});
  CHECK(reads == std::array<Index, 3>{0, 30, 1}[detail::to_size(world().rank())]);
  CHECK(same_on_all_ranks(all_values(model)));
}

TEST_CASE("A worker's error, or the server's, is thrown on every rank", "[any]") {
  Model<Linear<2>, Shape<1>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}, MpiParameterServer{world()}};
  Batch<Shape<1>> x(6);
  CHECK_THROWS_WITH(trainer.fit(TensorDataset{x, Labels{0, 0, 0, 2, 0, 0}}, {.batch_size = 1}),
                    Contains("sample 3 has label 2"));
  x(4, 0) = std::numeric_limits<float>::quiet_NaN();
  CHECK_THROWS_WITH(trainer.fit(TensorDataset{x, Labels(6)}, {.batch_size = 1}),
                    Contains("loss is nan"));
  CHECK(same_on_all_ranks(all_values(model)));
  const TensorDataset good{Batch<Shape<1>>(6), Labels(6)};
  const OnStepEnd evaluate{[&](const Progress& /*progress*/) { trainer.evaluate(good); }};
  if (world().size() > 1) CHECK_THROWS_WITH(trainer.fit(good, {}, evaluate), Contains("mid-epoch"));
  CHECK_THROWS_WITH(MpiParameterServer(world(), {.staleness = -1}), Contains("0 or more"));
}

// The sanitizers' build is not optimised, and is too slow for this.
#if !defined(LAMINA_SANITIZED_ADDRESSES)
TEST_CASE("Two workers learn Fashion-MNIST to within a point of a single process", "[3]") {
  const auto data = load_mnist(fashion_mnist());
  const auto accuracy = [&](const auto& policy) {
    Model<Sequential<Flatten, Linear<100>, ReLU, Linear<10>>, Shape<1, 28, 28>> model{Seed{1}};
    Trainer trainer{model, CrossEntropyLoss{}, Adam{.lr = 2e-3}, policy};
    trainer.fit(data.train, {.epochs = 3, .batch_size = 128}, CosineAnnealingLR{});
    return trainer.evaluate(data.test).accuracy;
  };
  const double served = accuracy(MpiParameterServer{world()});
  if (world().rank() != 0) return;
  const double alone = accuracy(SingleProcess{});
  std::cout << "accuracy: " << served << " with a server, " << alone << " alone\n";
  CHECK(alone > 0.84);
  CHECK(served > alone - 0.01);
}
#endif

}  // namespace parameter_server_cpu_test
