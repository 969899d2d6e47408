// What a data set is, and how its samples become a batch.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>

#include "lamina/core/input.hpp"
#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// What `to_tensors` gives. Each is a batch, or a tuple of them.
template <concepts::Tensors X, concepts::Tensors Y>
struct InputsAndTargets {
  X inputs;   ///< A row for each sample.
  Y targets;  ///< In the same order.
};

namespace detail {

// Why a sample is read, which keys any random changes to it.
struct ReadContext {
  bool training = false;
  Seed seed{};
  Index epoch = 0;  // counted over all of a trainer's calls of fit
};

// What a data set's `read` is given: which sample is wanted, and views to write it to.
template <concepts::Tensors X, concepts::Tensors Y>
struct Sample {
  Index index;
  X input;
  Y target;
  bool training = false;
  Seed seed{};
  Index epoch = 0;
};

// The target of a classifier's sample.
using ClassTarget = Of<std::int64_t, Shape<>>;

inline void check_one_target_each(Index inputs, Index targets) {
  if (inputs != targets) fail("there are ", inputs, " inputs but ", targets, " targets");
}

template <Field F, concepts::Scalar Scalar>
using HostBatch = Batch<ShapeOf<F>, Cpu, typename Typed<F, Scalar>::Element>;

// Room for a batch of a data set's samples. Fields without an element type hold `Scalar`.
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

  auto sample(Index row, Index index, const ReadContext& read_context = {}) {
    const auto rows = [&](auto&... each) { return pack(each[row]...); };
    auto input = unpack(inputs_, rows);
    auto target = unpack(targets_, rows);
    return Sample<decltype(input), decltype(target)>{
        index, input, target, read_context.training, read_context.seed, read_context.epoch};
  }

  void gather(const auto& data, std::span<const Index> indices,
              const ReadContext& read_context = {}) {
    // So that `read` need not write the zeros of a sparse sample.
    const auto clear = [&](auto&... each) {
      (Memory<Cpu>::zero(each.data(), each.slice(0, std::ssize(indices)).span().size_bytes()), ...);
    };
    unpack(inputs_, clear);
    unpack(targets_, clear);
    size_ = 0;
    for (const Index index : indices) data.read(sample(size_++, index, read_context));
  }

  InputViews inputs() const { return slice_samples(inputs_, {.begin = 0, .end = size_}); }
  TargetViews targets() const { return slice_samples(targets_, {.begin = 0, .end = size_}); }

  // The tensors themselves, at their whole capacity.
  auto release() && {
    return InputsAndTargets<decltype(inputs_), decltype(targets_)>{std::move(inputs_),
                                                                   std::move(targets_)};
  }

 private:
  decltype(pack(HostBatch<Fields, Scalar>{}...)) inputs_;
  decltype(pack(HostBatch<Targets, Scalar>{}...)) targets_;
  Index size_ = 0;
};

template <class Data>
inline constexpr bool prefetches = !requires { requires !Data::prefetch; };

// So that the transforms of an augmented data set that is augmented again draw other numbers.
template <class Data>
inline constexpr std::uint32_t transforms_in = 0;

template <class Data, concepts::Scalar Scalar>
using BatcherFor =
    Batcher<typename Parts<typename Data::Input>::Fields, FieldsIn<typename Data::Target>, Scalar>;

}  // namespace detail

namespace concepts {

/// Samples by number. `Input` and `Target` describe one sample, and `read(sample)` writes sample
/// number `sample.index` to the views `sample.input` and `sample.target`, which start as zeros.
/// `sample.training`, `sample.seed` and `sample.epoch` are there to key random changes.
/// For a model with several outputs, `Target` is a `std::tuple`. `read` may run on a background
/// thread, one call at a time, unless there is a `static constexpr bool prefetch = false`.
template <class D>
concept Dataset = Input<typename D::Input> && detail::FieldOrTuple<typename D::Target> &&
                  requires(const D& data, detail::BatcherFor<D, float>& batch) {
                    { data.size() } -> std::convertible_to<Index>;
                    data.read(batch.sample(0, 0));
                  };

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
