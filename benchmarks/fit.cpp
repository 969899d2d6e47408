// A small whole program, whose compilation is timed. It trains the type that LAMINA_WORKLOAD names.
#include <iostream>
#include <lamina/lamina.hpp>

#include "workloads.hpp"

#if !defined(LAMINA_WORKLOAD)
#define LAMINA_WORKLOAD Mlp
#endif

int main() {
  using namespace lamina;
  using Workload = benchmarks::LAMINA_WORKLOAD;
  constexpr Index samples = 4 * Workload::batch_size;

  Batch<Workload::Input> x(samples);
  fill_normal(x, Seed{2});
  Labels y(samples);
  for (Index i = 0; i < samples; ++i) y(i) = i % 4;
  const TensorDataset data{x, y};

  Model<Workload::Net, Workload::Input> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, Workload::optimizer};
  trainer.fit(data, {.epochs = 3, .batch_size = Workload::batch_size});
  std::cout << "accuracy " << trainer.evaluate(data).accuracy << '\n';
}
