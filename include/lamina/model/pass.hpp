#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>

#include "lamina/model/frame.hpp"
#include "lamina/model/precision.hpp"

namespace lamina {

/// The settings of a training pass.
struct ForwardOptions {
  /// Whether `backward` also finds the gradients of the inputs.
  bool input_gradient = false;
};

template <concepts::Layer Net, concepts::Input In, concepts::Device D, concepts::Scalar T,
          detail::PrecisionOption... Options>
class Model;

namespace detail {

// Model::Pass.
template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, class Inputs>
class Pass;

template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, Field... In>
class Pass<D, T, Output, List<In...>> {
 public:
  /// The network's outputs. Throws if the pass is empty.
  View<Batched<Output>, D, const T> output() const {
    return frame_.template batch_in<Output, const T>(plan().output);
  }

  /// The gradient of input number `I`, from the last `backward`. Throws if there was none, or if
  /// `forward` was not asked for it.
  template <std::size_t I = 0>
  auto input_gradient() const {
    using Source = std::tuple_element_t<I, std::tuple<In...>>;
    static_assert(concepts::StaticShape<Source>,
                  "only an input of the model's scalar has a gradient");
    const Slot slot = plan().input_gradients[I];
    if (slot == no_slot) fail("input_gradient needs forward(x, {.input_gradient = true})");
    if (!has_gradients_) fail("input_gradient needs a call of backward first");
    return frame_.template batch_in<ShapeOf<Source>, const T>(slot);
  }

 private:
  template <concepts::Layer, concepts::Input, concepts::Device, concepts::Scalar,
            PrecisionOption...>
  friend class lamina::Model;
  friend Access;

  const Plan& plan() const {
    if (program_ == nullptr)
      fail("the pass is empty: it was moved from, or forward did not fill it");
    return *plan_;
  }

  std::shared_ptr<const Program> program_;
  const Plan* plan_ = nullptr;
  Frame<D> frame_;
  std::array<Storage<D>, sizeof...(In)> inputs_;  // unless they are borrowed
  Storage<D> buffers_before_;
  const void* owner_ = nullptr;  // the model's buffers, which move with it
  std::uint64_t version_ = 0;
  Index first_sample_ = 0;
  bool has_gradients_ = false;
};

}  // namespace detail
}  // namespace lamina
