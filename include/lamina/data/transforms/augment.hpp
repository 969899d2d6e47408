// Defines `augment`, which wraps a data set so that each sample passes through a list of
// transforms.
//
// A transform is a function object that takes a `TransformContext` and changes one sample in place,
// on the host. The other files of this folder define the built-in ones, which follow torchvision.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <numbers>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/core/access.hpp"
#include "lamina/core/random.hpp"
#include "lamina/core/requirement.hpp"
#include "lamina/data/dataset.hpp"
#include "lamina/data/names.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// `TransformContext` is the argument of a transform. It gives views of one sample to change in
// place, and random numbers. Those depend only on the seed, the epoch, the sample's index and the
// transform's position in the list, so the order in which samples are read does not matter.
template <class Sample>
class TransformContext {
 public:
  TransformContext(const Sample& sample, std::uint32_t position)
      : sample_(&sample), position_(position) {}

  auto input() const { return sample_->input; }
  auto target() const { return sample_->target; }
  Index index() const { return sample_->index; }
  Index epoch() const { return sample_->epoch; }
  bool training() const { return sample_->training; }

  // Returns the next random number, uniformly distributed between `low` and `high`.
  double uniform(double low = 0, double high = 1) const {
    if (drawn_ % 4 == 0) {
      const RandomStream stream{sample_->seed, Purpose::augmentation, position_,
                                static_cast<std::uint64_t>(epoch())};
      bits_ = stream.block(drawn_ / 4, index());
    }
    return low + (high - low) * unit_interval(bits_[to_size(drawn_++ % 4)]);
  }

  // Returns a random integer from `low` to `high`, both included. Throws if high < low.
  Index integer(Index low, Index high) const {
    if (high < low) fail("there is no integer from ", low, " to ", high);
    return low + static_cast<Index>(uniform(0, static_cast<double>(high - low + 1)));
  }

  // Returns a random number from the standard normal distribution, by the Box-Muller transform.
  double normal() const {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(uniform(0, 2 * std::numbers::pi));
  }

 private:
  const Sample* sample_;
  std::uint32_t position_;
  mutable Index drawn_ = 0;
  mutable RandomBlock bits_{};
};

template <class In>
struct UnwrapSingleField {
  using Type = In;
};
template <Field F>
struct UnwrapSingleField<List<F>> {
  using Type = F;
};

// `PlainInput` is a data set's `Input`, except that a `List` of one field is replaced by that
// field.
template <concepts::Dataset Data>
using PlainInput = typename UnwrapSingleField<typename Data::Input>::Type;

// Checks at compile time that the data set meets the transform's own requirements, and that the
// transform is callable. Returns `Met` or an `Unmet` (see core/requirement.hpp).
template <class Transform, concepts::Dataset Data>
constexpr auto check_transform() {
  using Sample = decltype(std::declval<BatcherFor<Data, float>&>().sample(0, 0));
  constexpr auto own_result =
      check_requirements<Transform, PlainInput<Data>, typename Data::Target>();
  if constexpr (is_unmet<std::remove_const_t<decltype(own_result)>>) {
    return own_result;
  } else {
    constexpr bool callable = std::invocable<const Transform&, const TransformContext<Sample>&>;
    return with_error_types<Transform>(LAMINA_NEEDS(
        callable,
        "augment needs transforms that are const and callable with a const auto& context"));
  }
}

// `Augmented` is the data set that `augment` returns. Its constructor throws if a transform's
// settings are invalid.
template <concepts::Dataset Data, class... Transforms>
class Augmented : public bases::DatasetWrapper<Data> {
  using bases::DatasetWrapper<Data>::data_;

 public:
  using Input = typename Data::Input;
  using Target = typename Data::Target;
  static constexpr bool prefetch = prefetches<Data>;

  explicit Augmented(const SharedValue<Data>& data, Transforms... transforms)
      : bases::DatasetWrapper<Data>(data), transforms_(std::move(transforms)...) {
    std::apply([](const auto&... all) { (validate(all), ...); }, transforms_);
  }

  Index size() const { return static_cast<Index>(data_->size()); }

  auto lengths(Index index) const
    requires Ragged<Data>
  {
    return lengths_of_sample(*data_, index);
  }

  void read(const auto& sample) const { read_adjusted(sample, NoAdjustment{}); }

 private:
  friend SourceReader;

  void read_adjusted(const auto& sample, const auto& adjust) const {
    SourceReader::read(*data_, sample, adjust);
    std::uint32_t position = transforms_in<Data>;
    const auto apply = [&](const auto& transform) {
      const TransformContext context{sample, position++};
      transform(context);
    };
    std::apply([&](const auto&... all) { (apply(all), ...); }, transforms_);
  }

  static void validate(const auto& transform) {
    if constexpr (requires { PartAccess::validate_for<PlainInput<Data>>(transform); }) {
      PartAccess::validate_for<PlainInput<Data>>(transform);
    }
  }

  std::tuple<Transforms...> transforms_;
};

template <class Data, class... Transforms>
inline constexpr std::uint32_t transforms_in<Augmented<Data, Transforms...>> =
    transforms_in<Data> + std::uint32_t{sizeof...(Transforms)};

template <class Data, class... Transforms>
inline constexpr bool wraps_dataset<Augmented<Data, Transforms...>> = true;

}  // namespace detail

/// Returns a data set whose samples are those of `data`, passed through the transforms in order. A
/// transform is a callable that takes a `context` and changes `context.input()` in place. The
/// result owns `data`, unless that is passed as `std::cref(data)`. Throws if a transform's settings
/// are invalid.
template <class Data, class... Transforms>
  requires concepts::Dataset<detail::Unwrapped<Data>> && (sizeof...(Transforms) > 0)
auto augment(Data data, Transforms... transforms) {
  using Plain = detail::Unwrapped<Data>;
  if constexpr (detail::require_met((detail::check_transform<Transforms, Plain>() && ...))) {
    return detail::Augmented<Plain, Transforms...>{detail::SharedValue<Plain>{std::move(data)},
                                                   std::move(transforms)...};
  } else {
    return data;
  }
}

}  // namespace lamina::inline LAMINA_ISA
