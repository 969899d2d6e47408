// Calls a user's layer, which unlike a built-in one may break its contract.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
class UsersLayer {
  using Bound = BoundLayer<L, In...>;
  using Out = typename Bound::Output;
  using LayerContext = UserContext<D, T, Out, In...>;

 public:
  static void forward(const Call& call) {
    try {
      clear<Out>(call, call.bindings.output);
      Bound::forward(LayerContext{call});
    } catch (Error& error) {
      add_place(error, call, "forward", false);
      throw;
    }
  }

  static void backward(const Call& call) {
    try {
      const Slot* slot = call.bindings.input_gradients.data();
      (clear<In>(call, *slot++), ...);
      Bound::backward(LayerContext{call});
    } catch (Error& error) {
      add_place(error, call, "backward", lacks_rows(call));
      throw;
    }
  }

 private:
  // An input that is not of the model's scalar never has a gradient, which surprises nobody.
  static bool lacks_rows(const Call& call) {
    std::size_t i = 0;
    return ((call.bindings.input_gradients[i++] == no_slot && !is_typed<In>) || ...);
  }

  // Assigns, so that an exception that derives from Error keeps its type.
  static void add_place(Error& error, const Call& call, const char* function, bool no_rows) {
    const std::string& path = call.bindings.path;
    const std::string place = path.empty() ? "" : text(" (layer \"", path, "\")");
    const char* hint =
        no_rows ? "; note that input_gradient() has no rows here, since nothing needs it" : "";
    error = Error(text("in ", function, " of ", std::string_view{L::name}, place, ": ",
                       std::string_view{error.what()}, std::string_view{hint}));
  }

  // The memory was another buffer's, and the layer may add to a result or write only a part of it.
  template <Field F>
  static void clear(const Call& call, Slot slot) {
    if (is_typed<F> || slot == no_slot) return;
    Memory<D>::zero(call.pass.addresses[slot],
                    sizeof(T) * to_size(call.pass.batch * ShapeOf<F>::size));
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
