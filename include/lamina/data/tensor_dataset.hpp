// Converts between tensors and data sets: `TensorDataset` wraps tensors, and `to_tensors` reads a
// data set into them.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/padding.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// These overloads turn a `List` of fields into a data set's `Target`: the only field, or a tuple of
// none or several.
template <Field F>
F target_of(List<F>);
template <Field... F>
  requires(sizeof...(F) != 1)
std::tuple<F...> target_of(List<F...>);

// Copies each view in `source` to the corresponding one in `sample`. Throws if their sizes differ.
void copy_sample(const concepts::Tensors auto& source, const concepts::Tensors auto& sample) {
  for_each_pair(source, sample, [](const auto& from, const auto& to) {
    if (from.size() != to.size()) {
      fail("a sample of shape ", from.extents(), " cannot be read into a view of ", to.extents());
    }
    std::copy_n(from.data(), to.size(), to.data());
  });
}

// Returns a view of one row of a tensor, or a tuple of such views for a tuple.
auto rows_at(const concepts::Tensors auto& all, [[maybe_unused]] Index index) {
  return unpack(all, [&](const auto&... tensors) { return pack(tensors[index]...); });
}

// Returns tensors of zeros that have `rows` rows of the shapes in a layout.
template <class... F, std::size_t... N>
auto batches_for(List<F...> /*fields*/, std::index_sequence<N...> /*positions*/,
                 [[maybe_unused]] RawTensors layout, [[maybe_unused]] Index rows) {
  return pack(Batch<typename F::Shape, Cpu, typename F::Element>(
      view_rows<typename F::Shape, Cpu, typename F::Element>(layout[N], 0, rows).extents())...);
}

// Implements `to_tensors` for a ragged data set.
template <concepts::Scalar T, class Data>
auto padded_tensors(const Data& data, const std::vector<Index>& indices) {
  using X = TypedList<InputsOf<Data>, T>;
  using Y = TypedList<TargetsOf<Data>, T>;
  Padder<Data, T> padder{data};
  LossPadding rules;
  for (const RawTensor& target : RawFields<Y>::layout) {
    rules.targets.emplace_back();
    if (target.type == DType::i64) continue;
    rules.targets.back().refusal =
        "tensors do not record their padding, so a loss would count it. Give the data set to fit, "
        "or state the targets' padding in its PadValues";
  }
  padder.follow(rules);
  const auto layout = padder.layout_of(indices);
  const RawBatch shapes = padder.as_batch(layout);
  const Index rows = std::ssize(indices);
  auto x = batches_for(X{}, std::make_index_sequence<X::size>{}, shapes.inputs, rows);
  auto y = batches_for(Y{}, std::make_index_sequence<Y::size>{}, shapes.targets, rows);
  const auto inputs = raw_tensors(x);
  const auto targets = raw_tensors(y);
  for (const Index index : indices) padder.read(index, {}, RawBatch{inputs, targets}, index);
  return InputsAndTargets<decltype(x), decltype(y)>{std::move(x), std::move(y)};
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

  /// Returns the dynamic extents of the inputs and then of the targets, which are the same for all
  /// the samples.
  auto lengths(Index /*index*/) const {
    const auto of_inputs = detail::lengths_of(Input{}, tensors_->inputs);
    const auto of_targets = detail::lengths_of(detail::SamplesOf<Y>{}, tensors_->targets);
    detail::SampleLengths<TensorDataset> all{};
    std::copy(of_targets.begin(), of_targets.end(),
              std::copy(of_inputs.begin(), of_inputs.end(), all.begin()));
    return all;
  }

  /// Copies sample number `sample.index` to the views `sample.input` and `sample.target`.
  void read(const auto& sample) const {
    detail::copy_sample(detail::rows_at(tensors_->inputs, sample.index), sample.input);
    detail::copy_sample(detail::rows_at(tensors_->targets, sample.index), sample.target);
  }

 private:
  detail::SharedValue<InputsAndTargets<X, Y>> tensors_;
};

/// Reads every sample of a data set, as evaluation would, and returns them as `InputsAndTargets` in
/// host memory. An input or target that is described by a bare `Shape` gets elements of type
/// `Scalar`. Samples that differ in size are padded to the longest, and their labels with -100. Any
/// other target that needs padding throws, unless the data set states a value for it.
template <concepts::Scalar Scalar = float, concepts::Dataset Data>
auto to_tensors(const Data& data) {
  std::vector<Index> all(detail::to_size(static_cast<Index>(data.size())));
  std::iota(all.begin(), all.end(), Index{0});
  if constexpr (detail::Ragged<Data>) {
    return detail::padded_tensors<Scalar>(data, all);
  } else {
    detail::BatcherFor<Data, Scalar> batch{std::ssize(all)};
    batch.gather(data, all);
    return std::move(batch).release();
  }
}

}  // namespace lamina::inline LAMINA_ISA
