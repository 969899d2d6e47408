// A data set whose samples pass through transforms.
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

// What a transform is given: one sample to change in place, and random numbers that depend only on
// the seed, the epoch, the sample's index and the transform's place.
template <class Sample>
class TransformContext {
 public:
  TransformContext(const Sample& sample, std::uint32_t place) : sample_(&sample), place_(place) {}

  auto input() const { return sample_->input; }
  auto target() const { return sample_->target; }
  Index index() const { return sample_->index; }
  Index epoch() const { return sample_->epoch; }
  bool training() const { return sample_->training; }

  double uniform(double low = 0, double high = 1) const {
    if (drawn_ % 4 == 0) {
      const RandomStream stream{sample_->seed, Purpose::augmentation, place_,
                                static_cast<std::uint64_t>(epoch())};
      bits_ = stream.block(drawn_ / 4, index());
    }
    return low + (high - low) * unit_interval(bits_[to_size(drawn_++ % 4)]);
  }

  // From `low` to `high`, both included.
  Index integer(Index low, Index high) const {
    if (high < low) fail("there is no integer from ", low, " to ", high);
    return low + static_cast<Index>(uniform(0, static_cast<double>(high - low + 1)));
  }

  double normal() const {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(uniform(0, 2 * std::numbers::pi));
  }

 private:
  const Sample* sample_;
  std::uint32_t place_;
  mutable Index drawn_ = 0;
  mutable RandomBlock bits_{};
};

template <class In>
struct Unlisted {
  using Type = In;
};
template <Field F>
struct Unlisted<List<F>> {
  using Type = F;
};

// A data set's Input, as a plain field if it has only one.
template <concepts::Dataset Data>
using PlainInput = typename Unlisted<typename Data::Input>::Type;

template <class Transform, concepts::Dataset Data>
constexpr auto transform_verdict() {
  using Sample = decltype(std::declval<BatcherFor<Data, float>&>().sample(0, 0));
  constexpr auto own = verdict_of<Transform, PlainInput<Data>, typename Data::Target>();
  if constexpr (is_unmet<std::remove_const_t<decltype(own)>>) {
    return own;
  } else {
    constexpr bool callable = std::invocable<const Transform&, const TransformContext<Sample>&>;
    return about<Transform>(LAMINA_NEEDS(
        callable,
        "augment needs transforms that are const and callable with a const auto& context"));
  }
}

template <concepts::Dataset Data, class... Transforms>
class Augmented : public bases::NamesOfSource<Data> {
  using bases::NamesOfSource<Data>::data_;

 public:
  using Input = typename Data::Input;
  using Target = typename Data::Target;
  static constexpr bool prefetch = prefetches<Data>;

  explicit Augmented(const Shared<Data>& data, Transforms... transforms)
      : bases::NamesOfSource<Data>(data), transforms_(std::move(transforms)...) {
    std::apply([](const auto&... each) { (validate(each), ...); }, transforms_);
  }

  Index size() const { return static_cast<Index>(data_->size()); }

  void read(const auto& sample) const { read_adjusted(sample, NoAdjustment{}); }

 private:
  friend SourceReader;

  void read_adjusted(const auto& sample, const auto& adjust) const {
    SourceReader::read(*data_, sample, adjust);
    std::uint32_t place = transforms_in<Data>;
    const auto apply = [&](const auto& transform) {
      const TransformContext context{sample, place++};
      transform(context);
    };
    std::apply([&](const auto&... each) { (apply(each), ...); }, transforms_);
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

/// A data set like `data`, each of whose samples passes through the transforms in their order. It
/// owns `data`, unless that is a `std::cref`. A transform is a callable that changes
/// `context.input()` in place. Throws if a transform's settings are invalid.
template <class Data, class... Transforms>
  requires concepts::Dataset<detail::Unwrapped<Data>> && (sizeof...(Transforms) > 0)
auto augment(Data data, Transforms... transforms) {
  using Plain = detail::Unwrapped<Data>;
  if constexpr (detail::holds((detail::transform_verdict<Transforms, Plain>() && ...))) {
    return detail::Augmented<Plain, Transforms...>{detail::Shared<Plain>{std::move(data)},
                                                   std::move(transforms)...};
  } else {
    return data;
  }
}

}  // namespace lamina::inline LAMINA_ISA
