#pragma once

#include <cstdint>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
// NOLINTNEXTLINE(readability-non-const-parameter): the mask is drawn there
Mask<T> mask_at_rate(double rate, Index batch, Index size, std::uint8_t* kept) {
  return {.batch = batch,
          .size = size,
          .threshold = static_cast<std::uint64_t>(rate * 0x1p32),
          .scale = static_cast<T>(rate < 1 ? 1 / (1 - rate) : 0),
          .kept = kept};
}

template <concepts::StaticShape In, Real Rate>
struct BoundDropout {
  using Output = In;

  // The mask numbers elements as they lie in memory. A layout of its own keeps it the same
  // whatever the neighbours are, and this one is what they are likeliest to have.
  static constexpr Traits traits{.kind = Kind::training_only,
                                 .layout = In::rank == 3 ? Layout::channels_last : Layout::plain,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .saved_bytes = packed_mask_bytes(In::size),
                                 .dropout = Rate.value};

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

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static Mask<T> mask(const Context& context) {
    return mask_at_rate<T>(context.dropout_rate(), context.batch_size(), In::size,
                           context.saved_bytes());
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// In training, zeroes each element with probability `Rate` and divides the rest by 1 - `Rate`.
/// `Model::set_dropout` changes the rate.
template <detail::Real Rate = detail::Real(0.5)>
struct Dropout {
  static constexpr std::string_view name = "Dropout";

 private:
  friend detail::PartAccess;
  using Spelling = Dropout;

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Rate.value >= 0 && Rate.value <= 1, "Dropout needs a rate from 0 to 1");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundDropout<In, Rate>;
};

}  // namespace lamina
