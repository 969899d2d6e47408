// The distribution policy's contract, with two threads in the place of two ranks.
#include <array>
#include <barrier>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace policy_test {

using namespace lamina;
using namespace support;

struct Meeting {
  std::barrier<> barrier{2};
  std::array<std::vector<double>, 2> offers{};
};

struct OneOfTwo {
  Meeting* meeting;
  int number;

  int rank() const { return number; }
  static int size() { return 2; }

  void sum(std::span<double> numbers) const {
    meeting->offers.at(detail::to_size(number)).assign(numbers.begin(), numbers.end());
    meeting->barrier.arrive_and_wait();
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] = meeting->offers[0][i] + meeting->offers[1][i];
    }
    meeting->barrier.arrive_and_wait();
  }
  void start(auto& model) const {
    if (number != 0) fill(model.parameters(), 0);
    sum_tensor(model.parameters());
  }
  void combine(auto& model) const { sum_tensor(model.gradients()); }

  void sum_tensor(auto view) const {
    auto on_host = view.template to<Cpu>();
    sum(on_host.span());
    copy(on_host.template to<Tested>(), view);
  }
};

using Net = TestModel<Sequential<Linear<8>, Dropout<>, Linear<3>>, Shape<4>, double>;

// Shares of 2 and 3 samples, and of 0 and 1.
Metrics run(Net& model, auto policy) {
  const auto x = random_batch<Shape<4>, double>(11);
  const Labels y = cycling_labels(11, 3);
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1, .momentum = 0.9}, policy};
  trainer.fit(TensorDataset{x, y}, {.epochs = 2, .batch_size = 5});
  const auto [begin, end] = detail::share_of(11, policy.rank(), policy.size());
  trainer.step(x.slice(begin, end), y.slice(begin, end));
  return trainer.evaluate(TensorDataset{x, y}, {.batch_size = 5});
}

TEST_CASE("Two ranks with uneven and empty shares train as one process does") {
  Net alone;
  const Metrics expected = run(alone, SingleProcess{});

  Meeting meeting;
  Net first;
  Net second;
  fill(second.parameters(), 7);
  std::thread other{[&] { run(second, OneOfTwo{&meeting, 1}); }};
  const Metrics found = run(first, OneOfTwo{&meeting, 0});
  other.join();

  REQUIRE(same_state(first, second));
  REQUIRE(distance(first.parameters(), alone.parameters()) < 1e-12);
  REQUIRE(found.loss == Approx(expected.loss).epsilon(1e-12));
  REQUIRE(found.accuracy == expected.accuracy);
}

TEST_CASE("A bad label on one rank fails the step on both, and they go on together") {
  Meeting meeting;
  std::array<Net, 2> models;
  std::array<std::string, 2> errors;
  const auto rank = [&](int number) {
    Trainer trainer{models.at(detail::to_size(number)), CrossEntropyLoss{}, SGD{},
                    OneOfTwo{&meeting, number}};
    const auto x = random_batch<Shape<4>, double>(1, number);
    try {
      trainer.step(x, Labels{3 * number});
    } catch (const Error& error) {
      errors.at(detail::to_size(number)) = error.what();
    }
    trainer.step(x, Labels{1});
  };
  std::thread other{rank, 1};
  rank(0);
  other.join();
  REQUIRE_THAT(errors[0], Contains("another rank"));
  REQUIRE_THAT(errors[1], Contains("label 3"));
  REQUIRE(same_state(models[0], models[1]));
}

}  // namespace policy_test
