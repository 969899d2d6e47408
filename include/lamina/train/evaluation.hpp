// A pass over a data set in evaluation mode, shared among the ranks.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "lamina/losses/classes.hpp"
#include "lamina/train/batch_loader.hpp"
#include "lamina/train/confusion.hpp"
#include "lamina/train/trainer_state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The samples that this rank evaluates. A loss that couples samples needs the batches that one
// process would make.
template <Objective L>
Range share_to_evaluate(Index samples, Index batch_size, int rank, int ranks) {
  const Index unit = is_per_sample<L> ? 1 : (std::min)(batch_size, samples);
  const Range units = share_of(divide_up(samples, unit), rank, ranks);
  return {.begin = (std::min)(units.begin * unit, samples),
          .end = (std::min)(units.end * unit, samples)};
}

// Calls inspect(predictions, targets on the host) for each of this rank's batches, and returns the
// loss of all ranks.
template <class Shop, concepts::Dataset Data>
auto survey(Shop& shop, const Data& data, const EvaluateOptions& options, const auto& inspect) {
  using L = decltype(shop.loss);
  const Index batch_size = options.batch_size;
  const auto samples = static_cast<Index>(data.size());
  if (shop.link.size() > 1) {
    shop.link.align(text("a data set of ", samples, " samples\ntop_k = ", options.top_k,
                         is_per_sample<L> ? "" : text("\nbatch_size = ", batch_size)));
  }
  check_run("evaluate", samples, batch_size);
  auto& judge = shop.stepper.judge();
  const auto& model = shop.descent.model();
  return over_ranks(shop.link, judge.nothing(), [&] {
    const Range mine =
        share_to_evaluate<L>(samples, batch_size, shop.link.rank(), shop.link.size());
    std::vector<Index> order(to_size(mine.size()));
    std::iota(order.begin(), order.end(), mine.begin);
    BatchLoader<Data, typename Shop::Model::Scalar> feed{
        data, {.order = order, .batch_size = batch_size}, shop.worker};
    feed.matched().match(Access::names(model));
    auto total = judge.nothing();
    const Index batches = mine.size() == 0 ? 0 : (mine.size() - 1) / batch_size + 1;
    for (Index i = 0; i < batches; ++i) {
      const auto& [batch, portion] = feed.take(i, {.seed = model.seed()}, i + 1 < batches);
      portion.check();
      const auto [inputs, targets] = shop.uploader.deliver(batch.inputs(), batch.targets());
      const auto predictions = Access::predict(model, inputs, portion.numbers);
      total += judge.score(predictions, targets, portion.numbers);
      inspect(predictions, batch.targets());
    }
    return total;
  });
}

// Whether a data set's targets are labels, for a model with one output.
template <class Data>
concept Labelled = Field<typename Data::Target> &&
                   std::same_as<typename Typed<typename Data::Target>::Element, std::int64_t>;

// One label with its logits.
template <concepts::Scalar T>
struct Guess {
  const T* logits;
  Index stride;
  Index classes;
  Index label;

  // Ties go to the lower class, and NaN is the largest, as for argmax.
  bool beats(Index a, Index b) const {
    const T first = logits[a * stride];
    const T second = logits[b * stride];
    if (std::isnan(first) != std::isnan(second)) return std::isnan(first);
    return first > second || (!(second > first) && a < b);
  }

  Index place_of_label() const {
    Index ahead = 0;
    for (Index other = 0; other < classes; ++other) ahead += beats(other, label) ? 1 : 0;
    return ahead;
  }

  Index prediction() const {
    Index best = 0;
    for (Index other = 1; other < classes; ++other) best = beats(other, best) ? other : best;
    return best;
  }
};

template <concepts::StaticShape Output>
Lines class_lines(const auto& loss) {
  std::optional<int> dim;
  if constexpr (requires { loss.dim; }) dim = loss.dim;
  return lines_along<Output>(checked_class_axis<Output>("the loss", dim));
}

// Calls visit(Guess) for each label that the loss does not ignore.
template <concepts::Tensor X>
void for_each_guess(const auto& loss, const X& predictions, const auto& labels, const auto& visit) {
  const Lines lines = class_lines<RowOf<typename X::Shape>>(loss);
  const auto logits = predictions.template to<Cpu>();
  if (labels.size() * lines.length != logits.size())
    fail("there is not one label for each prediction");
  for (Index i = 0; i < labels.size(); ++i) {
    const Index label = labels.data()[i];
    if constexpr (requires { loss.ignore_index; }) {
      if (label == loss.ignore_index) continue;
    }
    if (label < 0 || label >= lines.length) continue;
    const Index first = i / lines.inner * lines.length * lines.inner + i % lines.inner;
    visit(Guess<typename X::Element>{logits.data() + first, lines.inner, lines.length, label});
  }
}

template <class Shop, concepts::Dataset Data>
Metrics evaluate(Shop& shop, const Data& data, const EvaluateOptions& options) {
  if (options.top_k < 0) fail("evaluate needs a top_k of 0 or more, not ", options.top_k);
  if (options.top_k > 0 && !Labelled<Data>)
    fail("top_k needs one output, and labels as its targets");
  std::array<double, 2> counts{};  // within the top k, and in all
  Metrics metrics = means_of(survey(
      shop, data, options, [&]([[maybe_unused]] const auto& x, [[maybe_unused]] const auto& y) {
        if constexpr (Labelled<Data>) {
          if (options.top_k == 0) return;
          for_each_guess(shop.loss, x, y, [&](const auto& guess) {
            counts[0] += guess.place_of_label() < options.top_k ? 1 : 0;
            ++counts[1];
          });
        }
      }));
  if (options.top_k > 0) shop.link.sum(counts, {});
  if (counts[1] > 0) metrics.top_k_accuracy = counts[0] / counts[1];
  return metrics;
}

template <class Shop, concepts::Dataset Data>
ConfusionMatrix confusion_of(Shop& shop, const Data& data, Index batch_size) {
  const Index classes = class_lines<typename Shop::Model::Output>(shop.loss).length;
  std::vector<double> counts(to_size(classes * classes));
  survey(shop, data, {.batch_size = batch_size}, [&](const auto& x, const auto& y) {
    for_each_guess(shop.loss, x, y, [&](const auto& guess) {
      ++counts[to_size(guess.label * classes + guess.prediction())];
    });
  });
  shop.link.sum(counts, {});
  ConfusionMatrix matrix{.classes = classes};
  for (const double count : counts) matrix.counts.push_back(static_cast<Index>(count));
  return matrix;
}

}  // namespace lamina::inline LAMINA_ISA::detail
