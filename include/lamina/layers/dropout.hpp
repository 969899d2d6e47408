#pragma once

#include <cstdint>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {
namespace detail {

template <concepts::StaticShape In, Real Rate>
struct BoundDropout {
  using Output = In;

  // The mask numbers elements as they lie in memory. A layout of its own keeps it the same
  // whatever the neighbours are.
  static constexpr Traits traits{.kind = Rate.value > 0 ? Kind::training_only : Kind::identity,
                                 .layout = Layout::channels_last,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .saved_bytes = In::size};

  template <class Context>
  using Kernel = Masking<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::draw(context.queue(), mask(context), context.random());
    Kernel<Context>::apply(context.queue(), mask(context), context.input().data(),
                           context.output().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::apply(context.queue(), mask(context), context.output_gradient().data(),
                           context.input_gradient().data());
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static Mask<T> mask(const Context& context) {
    return {.batch = context.batch_size(),
            .size = In::size,
            .threshold = static_cast<std::uint64_t>(Rate.value * 0x1p32),
            .scale = static_cast<T>(Rate.value < 1 ? 1 / (1 - Rate.value) : 0),
            .kept = context.saved_bytes()};
  }
};

}  // namespace detail

/// In training, zeroes each element with probability `Rate` and divides the rest by 1 - `Rate`.
template <detail::Real Rate = detail::Real{0.5}>
struct Dropout {
  static constexpr std::string_view name = "Dropout";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Rate.value >= 0 && Rate.value <= 1, "Dropout needs a rate from 0 to 1");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundDropout<In, Rate>;
};

}  // namespace lamina
