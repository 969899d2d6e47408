#pragma once

#include "lamina/layers/activations.hpp"

namespace lamina::detail {

struct AddAndActivate {
  Activation kind = Activation::none;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y, V a, V b) const {
    y = activate(kind, a + b);
  }
};

// y = activation(a + b), which joins the branches of a Residual.
struct Sum {
  static constexpr std::string_view name = "Add";

  template <concepts::StaticShape A, std::same_as<A> B>
  struct Bound {
    using Output = A;

    static constexpr Traits traits{.kind = Kind::add,
                                   .layout = Layout::any,
                                   .keeps_input = false,
                                   .keeps_output = false,
                                   .flops = A::size};

    static void forward(const auto& context) {
      for_each(context.queue(), context.output().size(), AddAndActivate{context.activation()},
               context.output().data(), context.input().data(), context.template input<1>().data());
    }

    // The planner gives both inputs the one gradient, and calls this only to undo an activation.
    static void backward(const auto& context) { undo_activation(context, context.activation()); }
  };
};

}  // namespace lamina::detail
