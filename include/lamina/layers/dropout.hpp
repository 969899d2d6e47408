// Defines `Dropout`, and the description of a dropout mask that the attention and recurrent layers
// also use.
#pragma once

#include <cstdint>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Describes a dropout mask for `batch` samples of `size` elements, which a kernel will write to
// `kept`. An element is dropped if its 32 random bits are below the threshold.
template <concepts::Scalar T>
// NOLINTNEXTLINE(readability-non-const-parameter): a kernel writes the mask there.
Mask<T> mask_at_rate(double rate, Index batch, Index size, std::uint8_t* kept) {
  return {.batch = batch,
          .size = size,
          .threshold = static_cast<std::uint64_t>(rate * 0x1p32),
          .scale = static_cast<T>(rate < 1 ? 1 / (1 - rate) : 0),
          .kept = kept};
}

// Implements `Dropout` for the input shape `In`. The forward pass saves one bit for each element,
// which the backward pass applies to the gradient. The planner drops the layer for inference.
template <concepts::Shape In, Real Rate>
struct BoundDropout {
  using Output = In;

  // An element's random number depends on its position in memory. The layer therefore asks for a
  // fixed layout, so that its neighbours' layouts cannot change the mask. For an image that is
  // channels-last, which its neighbours most likely use too.
  static constexpr Traits traits{.kind = Kind::training_only,
                                 .layout = In::rank == 3 ? Layout::channels_last : Layout::plain,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .saved_bytes = packed_mask_bytes(static_size<In>),
                                 .dropout = Rate.value,
                                 .definition = {Computes::dropout}};

  static void sizes(LayerSizes& layer) { layer.saved_bytes = divide_up(layer.input_size(), 8); }

  template <class Context>
  using Kernel = Masking<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::drop(context.queue(), mask(context), context.random(), context.input().data(),
                          context.output().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::drop_again(context.queue(), mask(context), context.output_gradient().data(),
                                context.input_gradient().data());
  }

  // The rate comes from the context, since `Model::set_dropout` can change it from `Rate`.
  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static Mask<T> mask(const Context& context) {
    return mask_at_rate<T>(context.dropout_rate(), context.batch_size(),
                           sample_size(context.output()), context.saved_bytes());
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// In training, zeroes each element with probability `Rate`, and divides the others by 1 - `Rate`.
/// In prediction it does nothing. `Model::set_dropout` changes the rate.
template <detail::Real Rate = detail::Real(0.5)>
struct Dropout {
  static constexpr std::string_view name = "Dropout";

 private:
  friend detail::PartAccess;
  using Spelling = Dropout;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Rate.value >= 0 && Rate.value <= 1, "Dropout needs a rate from 0 to 1");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundDropout<In, Rate>;
};

}  // namespace lamina
