// A model and a trainer at namespace scope, with a step still queued, let the process end quietly.
#include <lamina/lamina.hpp>
#include <optional>

using namespace lamina;

namespace {

using Small = Model<Linear<3>, Shape<4>, Cuda>;

// This one is destroyed after CUDA has shut down, since it was made before CUDA started.
std::optional<Small> late;
Small model;
Trainer trainer{model, CrossEntropyLoss{}, SGD{}};

}  // namespace

int main() {
  late.emplace();
  const float loss = trainer.step(Batch<Shape<4>>(2), Labels(2));
  for (int i = 0; i < 2; ++i) trainer.step(Batch<Shape<4>>(2), Labels(2));
  return loss > 0 ? 0 : 1;
}
