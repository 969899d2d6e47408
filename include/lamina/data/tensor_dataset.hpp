#pragma once

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Several inputs that are known only by position.
template <Field... F>
struct Parts<List<F...>> {
  using Fields = List<F...>;
};

template <Field F>
F target_of(List<F>);
template <Field... F>
  requires(sizeof...(F) > 1)
std::tuple<F...> target_of(List<F...>);

void copy_sample(const concepts::Tensors auto& all, Index index,
                 const concepts::Tensors auto& one) {
  for_each_pair(all, one, [&](const auto& from, const auto& to) {
    std::copy_n(from[index].data(), to.size(), to.data());
  });
}

}  // namespace detail

/// A data set whose samples are the rows of tensors in host memory. `X` is a tuple for a model with
/// several inputs, and `Y` for several outputs. It keeps what it is given: a copy of a tensor,
/// unless that is moved in, or a view. Copies of the data set share the tensors.
template <concepts::Tensors X, concepts::Tensors Y>
class TensorDataset {
  static_assert(detail::all_on<X, Cpu> && detail::all_on<Y, Cpu>,
                "TensorDataset needs tensors on the CPU; fit uploads each batch");

 public:
  /// One sample of `X`.
  using Input = detail::SamplesOf<X>;
  /// One sample of `Y`.
  using Target = decltype(detail::target_of(detail::SamplesOf<Y>{}));
  /// Reading is too quick to gain from a thread.
  static constexpr bool prefetch = false;

  /// Throws if the tensors hold different numbers of samples.
  TensorDataset(X inputs, Y targets)
      : all_(InputsAndTargets<X, Y>{std::move(inputs), std::move(targets)}) {
    detail::check_one_target_each(detail::count_samples(all_->inputs), size());
  }

  /// The number of samples.
  Index size() const { return detail::count_samples(all_->targets); }

  /// Copies out one sample, as `concepts::Dataset` describes.
  void read(const auto& sample) const {
    detail::copy_sample(all_->inputs, sample.index, sample.input);
    detail::copy_sample(all_->targets, sample.index, sample.target);
  }

 private:
  detail::Shared<InputsAndTargets<X, Y>> all_;
};

/// All the samples of a data set, read as in evaluation, as `InputsAndTargets` in host memory.
/// Reals with no type of their own are `Scalar`.
template <concepts::Scalar Scalar = float, concepts::Dataset Data>
auto to_tensors(const Data& data) {
  std::vector<Index> all(detail::to_size(static_cast<Index>(data.size())));
  std::iota(all.begin(), all.end(), Index{0});
  detail::BatcherFor<Data, Scalar> batch{std::ssize(all)};
  batch.gather(data, all);
  return std::move(batch).release();
}

}  // namespace lamina::inline LAMINA_ISA
