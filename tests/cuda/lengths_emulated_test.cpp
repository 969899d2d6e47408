// Tests the CUDA graphs of steps whose lengths vary.
#include <tuple>

#include "support/catch.hpp"
#include "support/cuda/emulator.hpp"
#include "support/models.hpp"

namespace lengths_test {

using namespace lamina;
using namespace support;

using Frames = Shape<dynamic, 2>;
using Net = Sequential<Linear<3>, Tanh, Linear<2>>;

Batch<Frames> frames(Index rows, Index length, int seed) {
  Batch<Frames> x(rows, length);
  fill_normal(x, Seed{seed});
  return x;
}

TEST_CASE("A graph is replayed only for its own extents, also after the buffers have moved") {
  const auto run = [](auto model, const auto& loss) {
    Trainer trainer{model, loss, SGD{.lr = 0.1}};
    int seed = 0;
    // Neither of the first two batches fits in the other's layout, and the third moves the memory.
    for (const Index largest : {3, 3, 3, 40, 3, 3, 3}) {
      for (const auto& [rows, length] : {std::tuple<Index, Index>{2, 9}, {9, 2}, {2, largest}}) {
        seed += 2;
        trainer.step(frames(rows, length, seed), frames(rows, length, seed + 1));
      }
    }
    return elements(model.parameters());
  };
  const Elements expected = run(Model<Net, Frames>{}, MSELoss{});
  const FunctionLoss traced{[](auto output, auto target) { return square(output - target); }};
  emulator::reset_counters();
  CHECK(distance(run(Model<Net, Frames, Cuda>{}, MSELoss{}), expected) < 1e-5);
  CHECK(distance(run(Model<Net, Frames, Cuda>{}, traced), expected) < 1e-5);
  CHECK(emulator::counters().graph_launches >= 20);
}

TEST_CASE("Few graphs are captured if lengths seldom repeat, and a frequent length keeps its own") {
  Model<Net, Frames, Cuda> model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const auto step = [&](Index length) {
    loss_of(trainer.step(frames(1, length, 1), frames(1, length, 2)));
  };
  for (int i = 0; i < 3; ++i) step(200);
  emulator::reset_counters();
  // Each length comes twice and then never again, which is the worst case.
  for (Index i = 0; i < 300; ++i) step(1 + i / 2);
  CHECK(emulator::counters().graph_instantiations <= 16 + 300 / 32);
  CHECK(emulator::counters().pool_allocations + emulator::counters().pinned_allocations == 0);

  for (int i = 0; i < 256; ++i) step(7);
  emulator::reset_counters();
  for (Index i = 0; i < 100; ++i) {
    step(7);
    step(8 + i);
  }
  CHECK(emulator::counters().graph_launches >= 100);
}

}  // namespace lengths_test
