// What a model takes from its training set before the first step: the names of the columns and
// classes, and the statistics of its Standardize layers.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "lamina/distributed/policy.hpp"
#include "lamina/model/standardized.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/train/matching.hpp"
#include "lamina/train/moments.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// What preparing changes, as it was before, so that a failure can leave the model as it was.
template <concepts::Model M>
class Unprepared {
 public:
  explicit Unprepared(const M& model) : names_(Access::names(model)) {
    if constexpr (has_standardize<M>) {
      Access::state(model).pending_steps.synchronize();
      buffers_ = Access::state(model).buffers;
    }
  }

  void restore(M& model) const {
    Access::names(model) = names_;
    if constexpr (has_standardize<M>) Access::state(model).buffers = buffers_;
  }

 private:
  DataNames names_;
  Storage<typename M::Device> buffers_;
};

// Gives the model the data set's names where it has none. Those of rank 0 count for all ranks.
template <concepts::Model M, concepts::Dataset Data, class Ranks>
const DataNames& take_names(M& model, [[maybe_unused]] const Data& data,
                            [[maybe_unused]] Ranks& ranks) {
  DataNames& names = Access::names(model);
  if constexpr (HasNames<Data>) adopt_names(names, names_of_data(data));
  if constexpr (!std::same_as<Ranks, LocalLink>) share_names(names, ranks);
  return names;
}

template <concepts::Dataset Data>
void check_validation_names(const Data& data, const DataNames& names) {
  try {
    Matched<Data>{data}.match(names);
  } catch (const Error& error) {
    fail("Validation: ", error.what());
  }
}

// Runs some samples, in evaluation mode, through the layers before a step, and adds its input.
template <concepts::Model M, concepts::Dataset Data>
void add_inputs_of(const OpNode& step, const M& model, const Matched<Data>& data, Range samples,
                   FeatureMoments& moments) {
  using T = typename M::Scalar;
  OpGraph graph = Access::plans(model).graph;
  graph.outputs = {step.sources[0]};
  const Plan plan = make_plan(graph, PlanMode::inference);
  const Index size = graph.type_of(step.sources[0]).size;
  Index largest = size;
  for (const ValueType& input : graph.inputs) largest = (std::max)(largest, input.size);
  const Index batch_size = std::clamp((Index{1} << 20) / largest, Index{1}, Index{256});

  BatcherFor<Data, T> batch{batch_size};
  std::vector<Index> numbers;
  std::vector<T> values;
  for (Index first = samples.begin; first < samples.end; first += batch_size) {
    const Index count = (std::min)(batch_size, samples.end - first);
    numbers.resize(to_size(count));
    std::iota(numbers.begin(), numbers.end(), first);
    batch.gather(data, numbers, {.seed = model.seed()});
    values.resize(to_size(count * size));
    const auto views = batch.inputs();
    const auto inputs = unpack(views, [](const auto&... each) {
      return std::array<const void*, sizeof...(each)>{each.data()...};
    });
    const std::array<void*, 1> outputs{values.data()};
    infer<Cpu>(graph, plan, Access::state(model), Queue<typename M::Device>::current(),
               {.samples = count, .inputs = inputs, .outputs = outputs, .numbers = numbers});
    moments.add<T>(values);
  }
}

// Sets the buffers of each Standardize that has none, from first to last. The ranks share the work.
template <concepts::Model M, concepts::Dataset Data>
void measure_statistics(M& model, const Matched<Data>& data, auto& ranks) {
  using T = typename M::Scalar;
  for (const OpNode& step : Access::plans(model).graph.nodes) {
    if (!is_standardize(step) || !is_unmeasured(model, step)) continue;
    FeatureMoments moments{to_size(step.slices[0].size),
                           to_size(step.layer->traits.standardized_run)};
    FirstError attempt;
    attempt([&] {
      add_inputs_of(step, model, data, share_of(data.size(), ranks.rank(), ranks.size()), moments);
    });
    moments.merge(ranks, attempt.error());
    set_statistic(model, step, 0, [&](std::size_t feature) { return moments.mean(feature); });
    set_statistic(model, step, 1, [&](std::size_t feature) {
      const double deviation = moments.deviation<T>(feature);
      if (std::isfinite(deviation)) return deviation;
      fail("the variance of feature ", feature, " overflows in Standardize \"", step.path, '"');
    });
  }
}

}  // namespace detail

/// Sets the mean and the standard deviation of each `Standardize` in the model from a data set,
/// even if it has some. The first `fit` does that itself, so this is for `step` or a loop of your
/// own. Names are kept and matched as by `fit`. Throws, and leaves the model as it was, if the data
/// set is empty, a name does not match or a sample cannot be read.
template <concepts::Model M, concepts::Dataset Data>
void fit_standardize(M& model, const Data& data) {
  static_assert(detail::has_standardize<M> || detail::is_refused<M>,
                "fit_standardize needs a model with a Standardize layer");
  if constexpr (detail::has_standardize<M> && !detail::is_refused<M>) {
    using Views = typename detail::BatcherFor<Data, typename M::Scalar>::InputViews;
    if constexpr (detail::holds(detail::input_verdict<M, Views>())) {
      detail::Matched<Data> matched{data};
      if (matched.size() <= 0) {
        detail::fail("fit_standardize needs a data set with at least one sample");
      }
      const detail::Unprepared<M> before{model};
      try {
        detail::LocalLink alone;
        matched.match(detail::take_names(model, data, alone));
        for (const detail::OpNode& step : detail::Access::plans(model).graph.nodes) {
          if (!detail::is_standardize(step)) continue;
          detail::set_statistic(model, step, 1, [](std::size_t /*feature*/) { return 0; });
        }
        detail::measure_statistics(model, matched, alone);
      } catch (...) {
        before.restore(model);
        throw;
      }
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA
