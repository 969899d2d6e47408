// Micro-batches with a user's loss, which may couple the samples of a batch.
#include <algorithm>
#include <tuple>
#include <vector>

#include "support/catch.hpp"
#include "train/coupled.hpp"

namespace coupled_loss_test {

using namespace coupled;

TEST_CASE("Micro-batches give the whole batch's InfoNCE and update, with the same dropout masks") {
  const Elements whole = run<Encoder>(SingleProcess{}, 1);
  for (const Index micro_batches : {2, 4, 13}) {
    CHECK(distance(run<Encoder>(SingleProcess{}, micro_batches), whole) < 1e-5);
  }
}

TEST_CASE("Each micro-batch of a coupled loss changes batch norm's statistics once") {
  const auto x = random_batch<Row>(9);
  Normed model;
  Normed expected;
  Trainer{model, InfoNce{}, descent}.step(x, random_batch<Code>(9), {.micro_batches = 3});
  for (const Index first : {0, 3, 6}) expected.forward(x.slice(first, first + 3));
  for (const char* name : {"1.running_mean", "1.running_var"}) {
    CHECK(values_of(model, name) == values_of(expected, name));
  }
}

TEST_CASE("A coupled loss that throws names the sample and changes nothing") {
  Normed model;
  Trainer trainer{model, InfoNce{}, descent};
  auto keys = random_batch<Code>(9);
  keys(7, 0) = 101;
  const auto x = random_batch<Row>(9);
  CHECK_THROWS_WITH(trainer.step(x, keys, {.micro_batches = 3}), "sample 7 has a bad key");
  CHECK_THROWS_WITH(trainer.fit(TensorDataset{x, keys}, {.micro_batches = 3}),
                    "sample 7 has a bad key");
  CHECK(std::isnan(loss_of(trainer.step(x.slice(0, 0), keys.slice(0, 0), {.micro_batches = 3}))));
  CHECK(same_state(model, Normed{}));
}

// Notes the size of each batch.
template <bool PerSample>
struct Noting {
  static constexpr bool per_sample = PerSample;
  std::vector<Index>* sizes;

  LossSum compute(const auto& context) const {
    sizes->push_back(context.prediction().extent(0));
    CHECK(distance(context.gradient(), Elements(detail::to_size(context.gradient().size()))) == 0);
    fill(context.gradient(), 1);
    return {.weight = 1};
  }
};

TEST_CASE("Only a loss that is per_sample gets the parts of a batch, and gradients start at zero") {
  std::vector<Index> sizes;
  Normed model;
  const auto step = [&](const auto& loss) {
    Trainer{model, loss, descent}.step(Batch<Row>(6), Batch<Code>(6), {.micro_batches = 3});
  };
  step(Noting<true>{&sizes});
  step(Noting<false>{&sizes});
  CHECK(sizes == std::vector<Index>{2, 2, 2, 6});
}

// Passes its input on, and notes the largest batch.
struct Gauge {
  static constexpr std::string_view name = "Gauge";
  static inline Index largest = 0;

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;

    static void forward(const auto& context) {
      largest = (std::max)(largest, context.batch_size());
      copy(context.input(), context.output());
    }
    static void backward(const auto& context) {
      copy(context.output_gradient(), context.input_gradient());
    }
  };
};

using TwoHeads = Graph<Node<"trunk", Linear<4>>, Node<"gauge", Gauge>, Node<"code", Linear<2>>,
                       Node<"scores", Linear<3>, "gauge">, Outputs<"code", "scores">>;

TEST_CASE("One coupled loss among several gets the whole batch, though no pass holds it") {
  const auto run_in = [](Index micro_batches) {
    TestModel<TwoHeads, Row> model;
    const Losses losses{Weighted{InfoNce{}, 0.3}, CrossEntropyLoss{.weight = {1, 2, 5}}};
    Trainer trainer{model, losses, descent};
    Gauge::largest = 0;
    const double loss = trainer.step(random_batch<Row>(8),
                                     std::tuple{random_batch<Code>(8, 2), cycling_labels(8, 3)},
                                     {.micro_batches = micro_batches});
    CHECK(Gauge::largest == 8 / micro_batches);
    Elements results = all_values(model);
    results.push_back(loss);
    return results;
  };
  CHECK(distance(run_in(4), run_in(1)) < 1e-6);
}

}  // namespace coupled_loss_test
