#pragma once

#include <algorithm>
#include <tuple>
#include <utility>

#include "lamina/data/dataset.hpp"

namespace lamina {
namespace detail {

// Several inputs that are known only by position.
template <Field... F>
struct Parts<List<F...>> {
  using Fields = List<F...>;
};

template <concepts::Tensor From, concepts::Tensor To>
void copy_sample(const From& from, Index index, const To& to) {
  std::copy_n(from[index].data(), to.size(), to.data());
}

template <concepts::Tensor... From, concepts::Tensor... To>
void copy_sample(const std::tuple<From...>& from, Index index, const std::tuple<To...>& to) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (copy_sample(std::get<I>(from), index, std::get<I>(to)), ...);
  }(std::index_sequence_for<From...>{});
}

}  // namespace detail

/// A data set whose samples are the rows of tensors in host memory. `X` is a tuple for a model with
/// several inputs. It keeps what it is given: a copy of a tensor, unless that is moved in, or a
/// view.
template <concepts::Tensors X, concepts::Tensor Y>
class TensorDataset {
  static_assert(detail::all_on<X, Cpu> && detail::all_on<Y, Cpu>,
                "TensorDataset needs tensors on the CPU; fit uploads each batch");

 public:
  using Input = detail::SamplesOf<X>;
  using Target = detail::SampleOf<Y>;

  /// Throws if the tensors hold different numbers of samples.
  TensorDataset(X inputs, Y targets) : inputs_(std::move(inputs)), targets_(std::move(targets)) {
    detail::check_one_target_each(detail::count_samples(inputs_), size());
  }

  /// The number of samples.
  Index size() const { return targets_.extent(0); }

  /// Copies out one sample, as `concepts::Dataset` describes.
  void read(const auto& sample) const {
    detail::copy_sample(inputs_, sample.index, sample.input);
    detail::copy_sample(targets_, sample.index, sample.target);
  }

 private:
  X inputs_;
  Y targets_;
};

}  // namespace lamina
