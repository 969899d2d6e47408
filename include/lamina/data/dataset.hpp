// Defines `concepts::Dataset`, and `Batcher`, which collects a data set's samples into a batch.
//
// Unlike in PyTorch, a data set does not return a sample. Its `read` is given views of one row of
// the batch and writes into them, so reading allocates nothing.
//
// Data sets are values. `subset`, `random_split` and `augment` own the data set that they are
// given, unless it is wrapped in `std::cref`, so their results cannot dangle by accident. Built-in
// data sets never change, and their copies share the samples.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>

#include "lamina/core/input.hpp"
#include "lamina/core/random.hpp"
#include "lamina/data/lengths.hpp"
#include "lamina/data/raw_batch.hpp"

namespace lamina::inline LAMINA_ISA {

/// `InputsAndTargets` is the result of `to_tensors`. Each member is a batch, or a tuple of batches.
template <concepts::Tensors X, concepts::Tensors Y>
struct InputsAndTargets {
  X inputs;   ///< The inputs have one row for each sample.
  Y targets;  ///< The targets are those of the same samples, in the same order.
};

namespace detail {

// Says whether samples are being read for training, and holds the seed and the epoch on which
// random augmentation depends.
struct ReadContext {
  bool training = false;
  Seed seed{};
  // Epochs are counted across all of a trainer's calls of `fit`.
  Index epoch = 0;
};

// `Sample` is the argument of a data set's `read`. It holds the index of the wanted sample, the
// views to write it to, and the members of a `ReadContext`.
template <concepts::Tensors X, concepts::Tensors Y>
struct Sample {
  Index index;
  X input;
  Y target;
  bool training = false;
  Seed seed{};
  Index epoch = 0;
};

// Has a data set write one sample to a row of a batch. Tensors that the data set describes by a
// bare shape have elements of the type T.
template <concepts::Scalar T, class Data>
void read_sample(const Data& data, Index index, const ReadContext& context, const RawBatch& batch,
                 Index row) {
  auto input = RawFields<TypedList<InputsOf<Data>, T>>::row(batch.inputs, row);
  auto target = RawFields<TypedList<TargetsOf<Data>, T>>::row(batch.targets, row);
  data.read(Sample<decltype(input), decltype(target)>{index, input, target, context.training,
                                                      context.seed, context.epoch});
}

// A built-in data set describes its inputs as a plain `List`, since they have positions but no
// names. This specialisation makes such a list a valid `concepts::Input`.
template <Field... F>
struct Parts<List<F...>> {
  using Fields = List<F...>;
};

// The target of a classification sample is one class index.
using ClassTarget = Of<std::int64_t, Shape<>>;

inline void check_one_target_each(Index inputs, Index targets) {
  if (inputs != targets) fail("there are ", inputs, " inputs but ", targets, " targets");
}

inline void check_sample_index(Index index, Index size) {
  if (index < 0 || index >= size) fail("a data set of ", size, " has no sample ", index);
}

// `HostBatch` is the host tensor for a batch of `F`. A `Field` describes one tensor of a sample, as
// a bare `Shape` or as an `Of<Element, Shape>`.
template <Field F, concepts::Scalar Scalar>
using HostBatch = Batch<ShapeOf<F>, Cpu, typename Typed<F, Scalar>::Element>;

// Owns host tensors for up to `capacity` samples, and fills them from a data set. `Fields` and
// `Targets` are `List`s that describe each input and target tensor of a sample. One that is
// described by a bare shape gets elements of type `Scalar`. If one has a dynamic extent, this class
// only names the types of the views, and padding.hpp reads the batches.
//
// The inputs and the targets are each one tensor or a tuple of several. `pack` makes whichever is
// needed, and `unpack` passes either to a function as separate arguments.
template <class Fields, class Targets, concepts::Scalar Scalar>
class Batcher;

template <Field... Fields, Field... Targets, concepts::Scalar Scalar>
class Batcher<List<Fields...>, List<Targets...>, Scalar> {
 public:
  using InputViews = decltype(pack(std::declval<const HostBatch<Fields, Scalar>&>().view()...));
  using TargetViews = decltype(pack(std::declval<const HostBatch<Targets, Scalar>&>().view()...));

  explicit Batcher(Index capacity)
      : inputs_(pack(HostBatch<Fields, Scalar>(capacity)...)),
        targets_(pack(HostBatch<Targets, Scalar>(capacity)...)) {}

  // Returns the `Sample` that asks a data set to write sample `index` into row `row` of the batch.
  auto sample(Index row, Index index, const ReadContext& read_context = {}) {
    const auto rows = [&](auto&... tensors) { return pack(tensors[row]...); };
    auto input = unpack(inputs_, rows);
    auto target = unpack(targets_, rows);
    return Sample<decltype(input), decltype(target)>{
        index, input, target, read_context.training, read_context.seed, read_context.epoch};
  }

  // Reads the samples at `indices` into the first rows of the batch, replacing its contents.
  void gather(const auto& data, std::span<const Index> indices,
              const ReadContext& read_context = {}) {
    // The rows are zeroed first, so that `read` need write only the non-zero values of a sparse
    // sample.
    const auto clear = [&](auto&... tensors) {
      (Memory<Cpu>::zero(tensors.data(), tensors.slice(0, std::ssize(indices)).span().size_bytes()),
       ...);
    };
    unpack(inputs_, clear);
    unpack(targets_, clear);
    size_ = 0;
    for (const Index index : indices) data.read(sample(size_++, index, read_context));
  }

  // These return views of the rows that the last call of `gather` filled.
  InputViews inputs() const { return slice_samples(inputs_, {.begin = 0, .end = size_}); }
  TargetViews targets() const { return slice_samples(targets_, {.begin = 0, .end = size_}); }

  // Moves the tensors out, with all `capacity` rows.
  auto release() && {
    return InputsAndTargets<decltype(inputs_), decltype(targets_)>{std::move(inputs_),
                                                                   std::move(targets_)};
  }

 private:
  decltype(pack(HostBatch<Fields, Scalar>{}...)) inputs_;
  decltype(pack(HostBatch<Targets, Scalar>{}...)) targets_;
  Index size_ = 0;
};

// `prefetches` is true unless the data set declares `prefetch = false`.
template <class Data>
inline constexpr bool prefetches = !requires { requires !Data::prefetch; };

// `transforms_in` counts the transforms that a data set already applies. If it is augmented again,
// the new transforms are numbered from here, so that they draw different random numbers.
template <class Data>
inline constexpr std::uint32_t transforms_in = 0;

template <class Data, concepts::Scalar Scalar>
using BatcherFor = Batcher<InputsOf<Data>, TargetsOf<Data>, Scalar>;

}  // namespace detail

namespace concepts {

/// `Dataset` accepts a collection of samples that are read by index. A data set has these members:
/// - The types `Input` and `Target` describe one sample. For a model with several outputs, `Target`
///   is a `std::tuple`. It is `std::tuple<>` if there are no targets.
/// - `size()` returns the number of samples.
/// - `read(sample)` writes sample number `sample.index` to the views `sample.input` and
///   `sample.target`, which start as zeros. Any random augmentation should depend on
///   `sample.training`, `sample.seed` and `sample.epoch`.
///
/// If a sample has dynamic extents, the views have that sample's own, and a batch is padded to its
/// longest. Such a data set has `length(index)` if they are all equal. Otherwise `lengths(index)`
/// returns a `std::array` of them, for the inputs and then the targets, or just once if those all
/// have the same ones. It may also have `pad_values()`, which returns a `PadValues`.
///
/// `read` may run on a background thread, one call at a time, unless the data set declares
/// `static constexpr bool prefetch = false`.
template <class D>
concept Dataset = Input<typename D::Input> && detail::FieldOrTuple<typename D::Target> &&
                  requires(const D& data, detail::BatcherFor<D, float>& batch) {
                    { data.size() } -> std::convertible_to<Index>;
                    data.read(batch.sample(0, 0));
                  };

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
