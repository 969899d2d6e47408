// Tests that a step with a `FunctionLoss` is a CUDA graph, and that its errors arrive late.
#include "support/catch.hpp"
#include "support/cuda/emulator.hpp"
#include "trace/function_losses.hpp"

namespace gpu_function_loss_test {

using namespace function_losses;

TEST_CASE("A step with a loss function is one graph replay, with new random numbers each time") {
  const auto x = random_batch<Row>(8).to<Cuda>();
  Noisy model;
  Trainer trainer{model, denoising, Adam{.lr = 0.05}};
  for (int i = 0; i < 2; ++i) trainer.step(x);
  emulator::reset_counters();
  for (int i = 0; i < 10; ++i) trainer.step(x);
  const emulator::Counters calls = emulator::counters();
  CHECK(calls.graph_launches == 10);
  CHECK(calls.launches == 10);
  CHECK(calls.graph_instantiations == 0);
  CHECK(calls.pool_allocations + calls.pinned_allocations == 0);
  CHECK(calls.stream_synchronizations + calls.device_synchronizations == 0);
  CHECK(calls.event_synchronizations == 0);

  // A larger batch in evaluation moves the loss's memory, so the graph must not be used again.
  trainer.evaluate(TensorDataset{random_batch<Row>(200)});
  for (int i = 0; i < 3; ++i) trainer.step(x);
  Model<NoisyHeads, Row> on_host;
  Trainer reference{on_host, denoising, Adam{.lr = 0.05}};
  for (int i = 0; i < 15; ++i) reference.step(x.to<Cpu>());
  CHECK(distance(model.parameters(), on_host.parameters()) < 1e-4);
}

TEST_CASE("A bad label in a replayed loss function blocks its step and those behind it") {
  const auto x = random_batch<Row>(3);
  const Labels y{0, 1, 2};
  Dense model;
  Dense undisturbed;
  Trainer trainer{model, focal, descent};
  Trainer reference{undisturbed, focal, descent};
  for (int i = 0; i < 3; ++i) CHECK(loss_of(trainer.step(x, y)) == loss_of(reference.step(x, y)));
  trainer.step(x, Labels{0, 7, 1});
  const auto blocked = trainer.step(x, y);
  CHECK_THROWS_WITH(loss_of(blocked), "sample 1 has index 7, but gather takes 0 to 2");
  CHECK(same_state(model, undisturbed));
  CHECK(loss_of(trainer.step(x, y)) == loss_of(reference.step(x, y)));
}

}  // namespace gpu_function_loss_test
