// Converts between tensors and data sets: `TensorDataset` wraps tensors, and `to_tensors` reads a
// data set into them.
#pragma once

#include <algorithm>
#include <concepts>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// A `TensorDataset` describes its inputs as a plain `List`, since they have positions but no names.
// This specialisation makes such a list a valid `concepts::Input`.
template <Field... F>
struct Parts<List<F...>> {
  using Fields = List<F...>;
};

// These overloads turn a `List` of fields into a data set's `Target`: the only field, or a tuple of
// none or several.
template <Field F>
F target_of(List<F>);
template <Field... F>
  requires(sizeof...(F) != 1)
std::tuple<F...> target_of(List<F...>);

// Copies row `index` of each tensor in `all` to the corresponding view in `one`.
void copy_sample(const concepts::Tensors auto& all, Index index,
                 const concepts::Tensors auto& one) {
  for_each_pair(all, one, [&](const auto& from, const auto& to) {
    std::copy_n(from[index].data(), to.size(), to.data());
  });
}

}  // namespace detail

/// `TensorDataset` is a data set whose samples are the rows of tensors in host memory. `X` is a
/// tuple for a model with several inputs, and `Y` is a tuple for one with several outputs.
///
/// A tensor is copied into the data set unless it is moved in. A view stays a view, so its elements
/// must outlive the data set. Copies of the data set share the tensors.
template <concepts::Tensors X, concepts::Tensors Y = std::tuple<>>
class TensorDataset {
  static_assert(detail::all_on<X, Cpu> && detail::all_on<Y, Cpu>,
                "TensorDataset needs tensors on the CPU; fit uploads each batch");

 public:
  /// `Input` describes one sample of `X`.
  using Input = detail::SamplesOf<X>;
  /// `Target` describes one sample of `Y`.
  using Target = decltype(detail::target_of(detail::SamplesOf<Y>{}));
  /// Samples are read too quickly for a prefetch thread to help.
  static constexpr bool prefetch = false;

  /// Throws if the tensors hold different numbers of samples.
  TensorDataset(X inputs, Y targets)
      : tensors_(InputsAndTargets<X, Y>{std::move(inputs), std::move(targets)}) {
    detail::check_one_target_each(size(), detail::count_samples(tensors_->targets));
  }

  /// Makes a data set with no targets, for a `FunctionLoss` that takes none. Throws if the tensors
  /// hold different numbers of samples.
  explicit TensorDataset(X inputs)
    requires std::same_as<Y, std::tuple<>>
      : tensors_(InputsAndTargets<X, Y>{std::move(inputs), Y{}}) {
    detail::count_samples(tensors_->inputs);
  }

  /// Returns the number of samples.
  Index size() const { return detail::count_samples(tensors_->inputs); }

  /// Copies sample number `sample.index` to the views `sample.input` and `sample.target`.
  void read(const auto& sample) const {
    detail::copy_sample(tensors_->inputs, sample.index, sample.input);
    detail::copy_sample(tensors_->targets, sample.index, sample.target);
  }

 private:
  detail::SharedValue<InputsAndTargets<X, Y>> tensors_;
};

/// Reads every sample of a data set, as evaluation would, and returns them as `InputsAndTargets` in
/// host memory. An input or target that is described by a bare `Shape` gets elements of type
/// `Scalar`.
template <concepts::Scalar Scalar = float, concepts::Dataset Data>
auto to_tensors(const Data& data) {
  std::vector<Index> all(detail::to_size(static_cast<Index>(data.size())));
  std::iota(all.begin(), all.end(), Index{0});
  detail::BatcherFor<Data, Scalar> batch{std::ssize(all)};
  batch.gather(data, all);
  return std::move(batch).release();
}

}  // namespace lamina::inline LAMINA_ISA
