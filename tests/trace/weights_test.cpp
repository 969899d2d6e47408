// Tests the tensors of traced layers: their names, files, freezing, groups and sharing.
#include <algorithm>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace traced_weights_test {

using namespace lamina;
using support::distance;
using support::Elements;
using support::elements;
using Names = std::vector<std::string>;

// It reads one weight both through a layer and as a parameter, in either order.
struct Tied {
  static inline bool parameter_first = false;

  static auto forward(auto x) {
    if (parameter_first) parameter<"fc.weight", Shape<2, 3>>(Normal{});
    auto y = layer<"fc", Linear<2, NoBias>>(x);
    auto z = linear(x, parameter<"fc.weight", Shape<2, 3>>(Normal{}));
    return (y + 10 * z) * parameter<"gain", Shape<>>(Constant{2}) +
           buffer<"shift", Shape<2>>(Constant{0.5});
  }
};

using Twins = Graph<Node<"a", Tied, "x">, Node<"b", Shared<"a">, "y">, Node<"sum", Add, "a", "b">>;
using Pair = Inputs<Named<"x", Shape<3>>, Named<"y", Shape<3>>>;
using Network = support::TestModel<Twins, Pair, double>;
using Rows = Batch<Shape<3>, Cpu, double>;
using Results = Batch<Shape<2>, Cpu, double>;

auto inputs() { return std::tuple{Rows{{1, 0, 0}}, Rows{{0, 1, 1}}}; }

Network known_model() {
  Network model;
  set_parameter(model, "a.fc.weight", Tensor<Shape<2, 3>, Cpu, double>{{1, 2, 3}, {4, 5, 6}});
  return model;
}

TEST_CASE("A traced layer's tensors have PyTorch's names, and are shared by name and by Shared") {
  Tied::parameter_first = GENERATE(false, true);
  Network model = known_model();
  CHECK(parameter_names(model) == Names{"a.fc.weight", "a.gain"});
  CHECK(buffer_names(model) == Names{"a.shift"});
  CHECK(count_parameters(model) == 7);
  CHECK(tensor_shape(model, "a.gain").empty());
  CHECK(elements(model.predict(inputs())) == Elements{22 * 6 + 1, 22 * 15 + 1});

  auto pass = model.forward(inputs());
  model.backward(pass, Results{{1, 2}});
  CHECK(elements(get_gradient(model, "a.fc.weight")) == Elements{22, 22, 22, 44, 44, 44});
  CHECK(get_gradient<Shape<>>(model, "a.gain").data()[0] == 11 * (6 + 2 * 15));
  CHECK(check_gradients(model, inputs()) < 1e-6);

  initialize(model, "*.gain", Constant{1});
  set_buffer(model, "a.shift", Tensor<Shape<2>, Cpu, double>{0, 1});
  const Network copy = model;
  const Network moved = std::move(model);
  CHECK(elements(copy.predict(inputs())) == Elements{11 * 6, 11 * 15 + 2});
  CHECK(moved.predict(inputs()) == copy.predict(inputs()));
}

TEST_CASE("A traced layer's file loads under its names or their aliases") {
  const support::Scratch folder;
  Tied::parameter_first = false;
  Network saved = known_model();
  initialize(saved, "a.gain", Constant{3});
  set_buffer(saved, "a.shift", Tensor<Shape<2>, Cpu, double>{7, 8});
  save(saved, folder / "weights");

  Tied::parameter_first = true;
  for (const char* prefix : {"a", "b"}) {
    Network model{Seed{1}};
    CHECK(load(model, folder / "weights", {.rename = {{"a", prefix}}}).loaded.size() == 3);
    CHECK(elements(model.predict(inputs())) == Elements{33 * 6 + 14, 33 * 15 + 16});
  }
}

TEST_CASE("A traced layer's parameters can be frozen, grouped and decayed") {
  Network model = known_model();
  const auto backward_operations = [&] {
    return detail::Access::plans(model).training.backward.size();
  };
  const std::size_t with_all = backward_operations();
  model.freeze("a.fc");
  CHECK(backward_operations() < with_all);
  auto pass = model.forward(inputs());
  model.backward(pass, Results{{1, 2}});
  CHECK(elements(get_gradient(model, "a.fc.weight")) == Elements(6, 0));
  CHECK(elements(get_gradient(model, "a.gain")) == Elements{11 * 36});
  model.freeze();
  CHECK(backward_operations() == 0);
  model.unfreeze();
  CHECK(backward_operations() == with_all);

  // The loss has no gradient, so only the decay moves the parameters.
  Trainer trainer{model, MSELoss{}, SGD{.lr = 0.5, .weight_decay = 1}};
  trainer.group("*.gain").weight_decay = 0.5;
  support::loss_of(trainer.step(inputs(), model.predict(inputs())));
  CHECK(elements(get_parameter(model, "a.fc.weight")) == Elements{0.5, 1, 1.5, 2, 2.5, 3});
  CHECK(elements(get_parameter(model, "a.gain")) == Elements{1.5});
  CHECK(elements(get_buffer(model, "a.shift")) == Elements{0.5, 0.5});
}

struct Masked {
  static auto forward(auto x) {
    auto y = layer<"drop", Dropout<0.5>>(x);
    return y + x * grad(y, x);
  }
};

TEST_CASE("set_dropout reaches a layer inside a traced layer, and its derivative") {
  support::TestModel<Residual<Masked>, Shape<64>, double> model;
  const auto x = support::random_batch<Shape<64>, double>(1);
  model.set_dropout("body.drop", 0.75);
  const Elements factors = elements(model.forward(x).output().to<Cpu>() / x);
  const auto count = [&](double factor) {
    return std::ranges::count_if(factors, [&](double one) { return one == Approx(factor); });
  };
  CHECK(count(9) > 0);
  CHECK(count(1) == 64 - count(9));
  CHECK(distance(model.predict(x), 3 * x) < 1e-14);
}

struct ByFunctions {
  static auto forward(auto x) {
    auto hidden = tanh(linear(x, parameter<"first", Shape<4, 2>>(Normal{})));
    return linear(hidden, 2 * parameter<"last", Shape<2, 4>>(Normal{}));
  }
};

TEST_CASE("load takes the columns and classes along with the weights that functions read") {
  const support::Scratch folder;
  using Small = support::TestModel<ByFunctions, Shape<2>, double>;
  Small saved;
  saved.set_columns({"u", "v"});
  saved.set_classes({"no", "yes"});
  save(saved, folder / "weights");

  Small backbone;
  load(backbone, folder / "weights", {.skip = {"last"}});
  CHECK(backbone.columns() == Names{"u", "v"});
  CHECK(backbone.classes().empty());
  Small head;
  load(head, folder / "weights", {.skip = {"first"}});
  CHECK(head.columns().empty());
  CHECK(head.classes() == Names{"no", "yes"});

  const TensorDataset data{Results(2), Results(2)};
  CHECK_THROWS_WITH(fit_standardize(head, data), Contains("needs a model with a Standardize"));
}

struct Standardized {
  static inline bool centred = false;

  static auto forward(auto x) {
    if (is_training()) x += 100;
    if (centred) x -= mean<0>(x);
    return unflatten<0, dynamic, 2>(layer<"norm", Standardize<>>(flatten<0, 1>(3 * x)));
  }
};

TEST_CASE("A Standardize inside a traced layer is measured in evaluation mode, over all its rows") {
  using Model = support::TestModel<Standardized, Shape<2, 1>, double>;
  const Batch<Shape<2, 1>, Cpu, double> x{{{0}, {0}}, {{0}, {4}}, {{4}, {4}}};
  const TensorDataset data{x, x};
  Standardized::centred = false;
  Model model;
  fit_standardize(model, data);
  CHECK(distance(model.predict(x), Elements{-1, -1, -1, 1, 1, 1}) < 1e-12);

  Standardized::centred = true;
  Model mixing;
  CHECK_THROWS_WITH(fit_standardize(mixing, data), Contains("sample by sample, because of mean"));
}

}  // namespace traced_weights_test
