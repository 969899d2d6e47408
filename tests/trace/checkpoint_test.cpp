// Tests what a checkpoint says of a network with traced layers, and that such a run resumes.
#include <cstdint>
#include <stdexcept>
#include <string>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace traced_checkpoint_test {

using namespace lamina;
using support::Elements;

// Each variant stands for another program. `swapped` is the same source under a compiler that
// evaluates operands in the other order.
enum class Variant : std::uint8_t { original, swapped, no_skip, one_use, frozen_scale };
Variant variant = Variant::original;

struct Block {
  static auto forward(auto x) {
    decltype(x) left;
    decltype(x) right;
    for (const bool first : {true, false}) {
      if (first == (variant == Variant::swapped)) {
        right = layer<"right", Linear<4>>(x) + randn_like(x) * buffer<"noise", Shape<>>(Uniform{});
      } else {
        left = layer<"drop", Dropout<0.25>>(layer<"left", Linear<4>>(x));
      }
    }
    auto y = left * right;
    if (variant != Variant::no_skip) y += x;
    y = variant == Variant::frozen_scale ? y * buffer<"scale", Shape<4>>(Normal{})
                                         : y * parameter<"scale", Shape<4>>(Normal{});
    if (variant != Variant::one_use) y = layer<"drop", Dropout<0.25>>(y);
    if (is_training()) y += grad(right, x);
    return y;
  }
};

using Network = support::TestModel<Sequential<Block, Linear<3>>, Shape<4>>;

// Trains for nine steps, or throws at the end of step `broken_at`.
Elements run(Variant which, const support::Scratch& folder, Index broken_at = -1) {
  variant = which;
  Network model{Seed{3}};
  Trainer trainer{model, CrossEntropyLoss{}, Adam{.lr = 0.05}};
  const TensorDataset data{support::random_batch<Shape<4>>(11), support::cycling_labels(11, 3)};
  const auto meddle = [&](const Progress& progress) {
    if (progress.step == broken_at) throw std::runtime_error("broken");
    if (progress.step == 2) model.set_dropout("0.drop", 0.5);
  };
  trainer.fit(data, {.epochs = 3, .batch_size = 4},
              Checkpoint{.directory = folder.path(), .every_steps = 1}, OnStepEnd{meddle});
  Elements values;
  for (const std::string& name : parameter_names(model)) {
    for (const float value : get_parameter(model, name)) values.push_back(value);
  }
  return values;
}

TEST_CASE("A run with traced layers resumes bit for bit, whatever the order of evaluation") {
  const Elements unbroken = run(Variant::original, support::Scratch{});
  for (const Variant second : {Variant::original, Variant::swapped}) {
    const support::Scratch folder;
    CHECK_THROWS_WITH(run(Variant::original, folder, 5), "broken");
    // A run that started afresh would be broken at step 3.
    CHECK(run(second, folder, 3) == unbroken);
  }
}

TEST_CASE("A checkpoint of another traced network is refused") {
  const support::Scratch folder;
  CHECK_THROWS_WITH(run(Variant::original, folder, 2), "broken");
  CHECK_THROWS_WITH(run(Variant::no_skip, folder), Contains("its layer 0.drop *2 is"));
  CHECK_THROWS_WITH(run(Variant::one_use, folder), Contains("it is of another run: its layer 0"));
  CHECK_THROWS_WITH(run(Variant::frozen_scale, folder), Contains("buffer \"0.scale\""));
}

TEST_CASE("The stored description of a traced network, and its weights file, never change") {
  const support::Scratch folder;
  for (const Variant which : {Variant::original, Variant::swapped}) {
    variant = which;
    const Network model;
    const detail::LayerDescriber<> network{detail::Access::plans(model).graph};
    std::string lines;
    for (const std::size_t each : network.layers) {
      lines += network.label(each) + ": " + network.stored_text(each) + '\n';
    }
    CHECK(lines ==
          "0.left: Linear from input 0 [4] to [4]\n"
          "0.drop: Dropout from \"0.left\" to [4]\n"
          "0.right: Linear from input 0 [4] to [4]\n"
          "0.drop *2: Dropout from ([4] of input 0 [4] \"0.drop\" \"0.right\" buffer \"0.noise\" "
          "parameter \"0.scale\") to [4]\n"
          "0: forward from input 0 [4] through ([4] of grad \"0.drop *2\") to [4]\n"
          "1: Linear from \"0\" to [3]\n");
    save(model, folder / (which == Variant::original ? "a" : "b"));
  }
  CHECK(support::read_file(folder / "a") == support::read_file(folder / "b"));
}

}  // namespace traced_checkpoint_test
