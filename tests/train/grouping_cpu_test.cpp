// Tests `group_by_length`, resuming a run on samples of varying length, and such a run's memory.
#include <algorithm>
#include <cstddef>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/sanitizers.hpp"
#include "support/scratch.hpp"
#include "train/ragged.hpp"

#ifdef LAMINA_HAS_LINUX
#include <csignal>

#include "support/cuda/child.hpp"
#endif

namespace grouping_cpu_test {

using namespace ragged;

// This data set notes the samples that are read for training.
struct Watched : Sentences {
  std::vector<Index>* order = nullptr;

  void read(const auto& sample) const {
    if (sample.training && order != nullptr) order->push_back(sample.index);
    Sentences::read(sample);
  }
};

std::vector<Index> order_of(const Sentences& sentences, const FitOptions& options, Seed seed = {}) {
  std::vector<Index> order;
  Tagger model{seed};
  Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(with_lengths(Watched{sentences, &order}), options);
  return order;
}

TEST_CASE("Grouping reads every sample once, in a new order each epoch, with less padding") {
  const Sentences data{.count = 83, .longest = 20};
  const FitOptions options{.epochs = 2, .batch_size = 4, .group_by_length = true};
  const std::vector<Index> order = order_of(data, options);
  REQUIRE(order.size() == 2 * 83);
  const auto middle = order.begin() + 83;
  CHECK(std::set(order.begin(), middle).size() == 83);
  CHECK(std::set(middle, order.end()).size() == 83);
  CHECK_FALSE(std::equal(order.begin(), middle, middle));
  CHECK(order == order_of(data, options));
  CHECK(order != order_of(data, options, Seed{2}));

  const auto padding = [&](const std::vector<Index>& indices) {
    Index total = 0;
    for (std::size_t first = 0; first < 80; first += 4) {
      Index longest = 0;
      for (std::size_t i = first; i < first + 4; ++i) {
        longest = (std::max)(longest, data.length(indices[i]));
        total -= data.length(indices[i]);
      }
      total += 4 * longest;
    }
    return total;
  };
  const std::vector<Index> plain = order_of(data, {.batch_size = 4});
  CHECK(4 * padding(order) < padding(plain));
  // The short batch, which drop_last skips, is as random as it is without grouping.
  CHECK(std::equal(middle - 3, middle, plain.end() - 3));
  const auto shorter = [&](Index a, Index b) { return data.length(a) < data.length(b); };
  CHECK_FALSE(std::is_sorted(order.begin(), order.begin() + 40, shorter));
}

// Returns the weights and the losses of a run, which is stopped at the end of step `broken_at`.
Elements run(
    const Scratch& folder, bool grouped, Index broken_at, const Sentences& sentences = {},
    void (*stop)() = [] { throw std::runtime_error("broken"); }) {
  Tagger model;
  const auto data = with_lengths(Watched{sentences});
  const auto meddle = [&](const Progress& progress) {
    model.predict(std::tuple{Ids(1, progress.step), Labels{1}});
    if (progress.step == broken_at) stop();
  };
  const History history = Trainer{model, CrossEntropyLoss{}, SGD{descent}}.fit(
      data, {.epochs = 3, .batch_size = 4, .group_by_length = grouped},
      Checkpoint{.directory = folder.path(), .every_steps = 2}, OnStepEnd{meddle},
      Validation{data});
  Elements values = all_values(model);
  for (const Metrics& metrics : history.train) values.push_back(metrics.loss);
  for (const Metrics& metrics : history.validation) values.push_back(metrics.loss);
  return values;
}

TEST_CASE("A run on sentences resumes in the middle of an epoch, and ends with the same bits") {
  const bool grouped = GENERATE(false, true);
  const Scratch folder;
  for (const Index step : {3, 9}) CHECK_THROWS_WITH(run(folder, grouped, step), "broken");
  CHECK_THROWS_WITH(run(folder, !grouped, -1), Contains("its group_by_length is "));
  CHECK_THROWS_WITH(run(folder, grouped, -1, {.longest = 8}), Contains("on other data"));
  CHECK_THROWS_WITH(run(folder, grouped, -1, {.first_label = 1}), Contains("labels have changed"));
  // This would throw if the run started afresh.
  CHECK(run(folder, grouped, 1) == run(Scratch{}, grouped, -1));
}

#if defined(LAMINA_HAS_LINUX) && !defined(LAMINA_SANITIZED_THREADS)
TEST_CASE("A grouped run that is killed resumes, and ends with the same bits") {
  const Scratch folder;
  const std::string outcome =
      emulator::in_child([&] { run(folder, true, 9, {}, [] { raise(SIGKILL); }); });
  CHECK(outcome == "killed");
  CHECK(run(folder, true, 1) == run(Scratch{}, true, -1));
}
#endif

TEST_CASE("Steps at lengths that were seen before allocate nothing") {
  Tagger model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  std::vector<std::tuple<Ids, Labels>> batches;
  for (Index i = 0; i < 30; ++i) {
    const Index rows = 1 + i * 5 % 4;
    fill(std::get<1>(batches.emplace_back(Ids(rows, 1 + i * 11 % 17), Labels(rows))), 1);
  }
  for (const auto& x : batches) trainer.step(x, std::get<0>(x));
  std::reverse(batches.begin(), batches.end());
  const std::size_t before = allocations();
  for (const auto& x : batches) trainer.step(x, std::get<0>(x));
  CHECK(allocations() == before);
}

}  // namespace grouping_cpu_test
