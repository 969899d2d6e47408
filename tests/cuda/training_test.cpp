// Training on a GPU, against the same training on the CPU.
#include <algorithm>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/fashion_mnist.hpp"
#include "support/models.hpp"
#include "support/sanitizers.hpp"
#include "support/scratch.hpp"

namespace training_test {

using namespace lamina;
using namespace support;

using Picture = Shape<1, 28, 28>;
template <int Channels>
using Block =
    Sequential<Conv2d<Channels, 3, Padding<1>, NoBias>, BatchNorm2d<>, ReLU, MaxPool2d<2>>;
using Cnn = Sequential<Block<4>, Block<8>, Flatten, Dropout<0.25>, Linear<10>>;

template <concepts::Scalar T>
auto first_samples(const auto& data, Index count) {
  return TensorDataset{cast<T>(data.images().slice(0, count)) / 255,
                       Labels{data.labels().slice(0, count)}};
}

// The sanitizers' build is not optimised, and emulates too slowly for this.
#if !defined(LAMINA_SANITIZED_ADDRESSES)
TEMPLATE_TEST_CASE("A CNN with batch norm and dropout learns Fashion-MNIST as on the CPU", "",
                   float, double) {
  const auto data = load_mnist(fashion_mnist());
  const auto train = first_samples<TestType>(data.train, 500);  // the last batch is short
  const auto test = first_samples<TestType>(data.test, 512);
  const auto run = [&](auto& model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.02, .momentum = 0.9}};
    History history = trainer.fit(train, {.epochs = 3, .batch_size = 32}, CosineAnnealingLR{});
    history.train.push_back(trainer.evaluate(test));
    return history.train;
  };
  Model<Cnn, Picture, Cpu, TestType> on_host{Seed{1}};
  Model<Cnn, Picture, Cuda, TestType> on_gpu{Seed{1}};
  const std::vector<Metrics> expected = run(on_host);
  const std::vector<Metrics> found = run(on_gpu);

  REQUIRE(found.back().accuracy > 0.65);
  // A float's rounding can tip a ReLU or a maximum the other way, which then moves weights by more
  // than rounding alone. In doubles that is too rare to happen.
  const double tolerance = std::same_as<TestType, float> ? 1e-3 : 1e-11;
  for (std::size_t i = 0; i < found.size(); ++i) {
    REQUIRE(found[i].loss == Approx(expected[i].loss).epsilon(tolerance));
  }
  REQUIRE(distance(on_gpu.parameters(), on_host.parameters()) < tolerance);
}
#endif

template <class Net, class In>
void require_the_same_steps(Index samples) {
  constexpr Index classes = Model<Net, In>::Output::size;
  const auto x = random_batch<In>(samples);
  const Labels y = cycling_labels(samples, classes);
  Model<Net, In, Cpu> on_host;
  Model<Net, In, Cuda> on_gpu;
  Trainer host_trainer{on_host, CrossEntropyLoss{}, SGD{}};
  Trainer gpu_trainer{on_gpu, CrossEntropyLoss{}, SGD{}};
  for (int i = 0; i < 2; ++i) {
    REQUIRE(loss_of(gpu_trainer.step(x, y)) ==
            Approx(loss_of(host_trainer.step(x, y))).epsilon(1e-5));
  }
  REQUIRE(distance(on_gpu.gradients(), on_host.gradients()) < 1e-4);
  REQUIRE(distance(on_gpu.predict(x), on_host.predict(x)) < 1e-4);
}

TEST_CASE("A batch of 131,072 matches the CPU") {
  require_the_same_steps<Sequential<Conv2d<2, 2>, BatchNorm2d<>, Tanh, AvgPool2d<2>, Flatten,
                                    Dropout<>, Softmax<>, Linear<3>>,
                         Shape<1, 3, 3>>(131'072);
}

TEST_CASE("70,000 features match the CPU") {
  require_the_same_steps<
      Sequential<Linear<70'000>, BatchNorm1d<Eps<0.1>>, Softmax<>, Linear<3>, Linear<70'000>>,
      Shape<2>>(4);
}

using Dense = Sequential<Linear<8>, BatchNorm1d<>, Tanh, Dropout<>, Linear<3>>;
using OnGpu = Model<Dense, Shape<4>, Cuda>;

TEST_CASE("A file saved on one device loads on the other") {
  const Scratch scratch;
  const auto x = random_batch<Shape<4>>(6);
  OnGpu trained{Seed{1}};
  Trainer{trained, CrossEntropyLoss{}, SGD{.lr = 0.5}}.step(x, cycling_labels(6, 3));
  save(trained, scratch / "gpu");

  Model<Dense, Shape<4>> on_host{Seed{2}};
  load(on_host, scratch / "gpu");
  REQUIRE(distance(on_host.predict(x), trained.predict(x)) < 1e-5);
  save(on_host, scratch / "cpu");
  REQUIRE((read_file(scratch / "cpu") == read_file(scratch / "gpu")));

  OnGpu again{Seed{3}};
  load(again, scratch / "cpu");
  REQUIRE(same_state(again, trained));
}

TEST_CASE("A batch may be on either device, and a prediction is where its input is") {
  const auto x = random_batch<Shape<4>>(6);
  const Labels y = cycling_labels(6, 3);
  OnGpu uploading;
  OnGpu resident;
  Trainer first{uploading, CrossEntropyLoss{}, Adam{}};
  Trainer second{resident, CrossEntropyLoss{}, Adam{}};
  for (int i = 0; i < 3; ++i) {
    first.step(x, y);
    second.step(x.to<Cuda>(), y.to<Cuda>());
  }
  first.step(x, y.to<Cuda>());
  second.step(x.to<Cuda>(), y);
  REQUIRE(same_state(uploading, resident));

  const Batch<Shape<3>, Cpu> on_host = resident.predict(x);
  const Batch<Shape<3>, Cuda> on_gpu = resident.predict(x.to<Cuda>());
  REQUIRE(elements(on_host) == elements(on_gpu));
}

TEST_CASE("A failed step blocks those behind it, and the model's next use throws once") {
  const auto x = random_batch<Shape<4>>(3);
  const Labels y{0, 1, 2};
  OnGpu model;
  OnGpu undisturbed;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  Trainer reference{undisturbed, CrossEntropyLoss{}, Adam{}};
  for (int i = 0; i < 3; ++i) reference.step(x, y);
  for (int i = 0; i < 2; ++i) trainer.step(x, y);

  const auto good = trainer.step(x, y);
  const auto bad = trainer.step(x, Labels{0, 7, 1});
  const auto blocked = trainer.step(x, y);
  REQUIRE_THROWS_WITH(model.predict(x), "sample 1 has label 7, but the model's classes are 0 to 2");
  REQUIRE(same_state(model, undisturbed));
  REQUIRE(loss_of(good) > 0);
  REQUIRE_THROWS_WITH(loss_of(bad), Contains("label 7"));
  REQUIRE_THROWS_WITH(loss_of(blocked), Contains("label 7"));

  REQUIRE(loss_of(trainer.step(x, y)) == loss_of(reference.step(x, y)));
  REQUIRE(same_state(model, undisturbed));
}

TEST_CASE("A failed step's error goes to its own model, whatever uses that next") {
  const Scratch scratch;
  const auto x = random_batch<Shape<4>>(3);
  const Labels good{0, 1, 2};
  OnGpu model;
  save(model, scratch / "start");
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  Trainer other{model, CrossEntropyLoss{}, Adam{}};
  const auto after_a_bad_step = [&](const auto& use) {
    trainer.step(x, Labels{0, 7, 1});
    REQUIRE(elements(OnGpu(model).predict(x)) == elements(OnGpu{}.predict(x)));
    REQUIRE_THROWS_WITH(use(), Contains("label 7"));
    REQUIRE(same_state(model, OnGpu{}));
  };
  after_a_bad_step([&] { other.step(x, good); });
  after_a_bad_step([&] { model.forward(x); });
  after_a_bad_step([&] { load(model, scratch / "start"); });
  after_a_bad_step([&] { save(model, scratch / "later"); });
  after_a_bad_step([&] { const Predictor predictor{model}; });
  after_a_bad_step([&] { trainer.evaluate(TensorDataset{x, good}); });
}

TEST_CASE("A loop that reads nothing still hears of a failed step") {
  const auto x = random_batch<Shape<4>>(3);
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  const auto loop = [&] {
    for (int i = 0; i < 100; ++i) trainer.step(x, Labels{0, 1, i == 0 ? 3 : 2});
  };
  REQUIRE_THROWS_WITH(loop(), Contains("label 3"));
  REQUIRE(same_state(model, OnGpu{}));
}

TEST_CASE("Results keep their values through many later steps, and outlive the trainer") {
  const auto x = random_batch<Shape<4>>(6);
  const auto results_of = [&](auto model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.01}};
    std::vector<decltype(trainer.step(x, Labels{}))> results;
    results.reserve(150);
    for (int i = 0; i < 150; ++i) results.push_back(trainer.step(x, cycling_labels(6, 3)));
    return results;
  };
  const auto found = results_of(OnGpu{});
  const auto expected = results_of(Model<Dense, Shape<4>>{});
  for (std::size_t i = 0; i < found.size(); ++i) {
    REQUIRE(loss_of(found[i]) == Approx(loss_of(expected[i])).epsilon(1e-4));
  }
}

TEST_CASE("Recorded steps follow a growing batch, a new rule and a model that is replaced") {
  const auto x = random_batch<Shape<4>>(40);
  const Labels y = cycling_labels(40, 3);
  const auto run = [&]<class M>(M model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.05}};
    const auto steps = [&](Index samples) {
      for (int i = 0; i < 3; ++i) trainer.step(x.slice(0, samples), y.slice(0, samples));
    };
    for (const Index samples : {4, 40, 4}) steps(samples);
    model = M{Seed{9}};
    steps(4);
    trainer.optimizer().momentum = 0.5;
    for (Index samples = 4; samples < 24; ++samples) steps(samples);  // more kinds than are kept
    return elements(model.parameters());
  };
  REQUIRE(distance(run(OnGpu{}), run(Model<Dense, Shape<4>>{})) < 1e-4);
}

// y = x^2, in tensor operations, which allocate and so cannot be recorded.
struct Square {
  static constexpr std::string_view name = "Square";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;

    static void forward(const auto& context) {
      copy(context.input() * context.input(), context.output());
    }
    static void backward(const auto& context) {
      if (context.input_gradient().size() == 0) return;
      copy(2 * context.input() * context.output_gradient(), context.input_gradient());
    }
  };
};

TEST_CASE("A user's layer of tensor operations trains on a GPU") {
  REQUIRE(check_gradients<Square, Shape<4>, Cuda>() < 1e-7);
  require_the_same_steps<Sequential<Linear<8>, Square, Linear<3>>, Shape<4>>(6);
}

template <class Option>
double error_with() {
  const auto x = random_batch<Shape<256>>(128);
  return distance(Model<Linear<128>, Shape<256>, Cuda, float, Option>{}.predict(x),
                  Model<Linear<128>, Shape<256>>{}.predict(x));
}

TEST_CASE("Tensor-core products are within the precision of their factors") {
  REQUIRE(error_with<Tf32>() < 0x1p-8);
  REQUIRE(error_with<Bf16>() < 0x1p-5);
}

}  // namespace training_test
