// UsersLayer wraps the two passes of a layer that a user wrote, so that a plan can call them
// through plain function pointers. A user's layer is trusted less than a built-in one. Its results
// are zeroed before it runs, and any Error that it throws gets the layer's name and path added to
// its message.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Adds the pass, the layer's name and its path to the message of an error. It assigns to the error
// in place of throwing a new one, so that an exception which derives from Error keeps its type.
LAMINA_LAZY void add_layer_to_error(Error& error, std::string_view pass, std::string_view name,
                                    const std::string& path, bool lacks_input_gradient) {
  const std::string place = path.empty() ? "" : text(" (layer \"", path, "\")");
  const std::string_view hint =
      lacks_input_gradient ? "; note that input_gradient() has no rows here, since nothing needs it"
                           : "";
  error = Error(text("in ", pass, " of ", name, place, ": ", std::string_view{error.what()}, hint));
}

// `In` describes the layer's inputs. A Call holds the addresses and settings of the running pass.
template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
class UsersLayer {
  using Bound = BoundLayer<L, In...>;
  using Out = typename Bound::Output;
  using LayerContext = UserContext<D, T, Out, In...>;

 public:
  static void forward(const Call& call) {
    try {
      clear(LayerContext{call}.output());
      Bound::forward(LayerContext{call});
    } catch (Error& error) {
      add_layer_to_error(error, "forward", L::name, call.bindings.path, false);
      throw;
    }
  }

  static void backward(const Call& call) {
    try {
      clear_input_gradients(LayerContext{call}, std::index_sequence_for<In...>{});
      Bound::backward(LayerContext{call});
    } catch (Error& error) {
      add_layer_to_error(error, "backward", L::name, call.bindings.path,
                         lacks_input_gradient(call));
      throw;
    }
  }

 private:
  // Returns whether the plan skips the gradient of some input, which is a likely cause of an error
  // in `backward`. An input of another element type never has a gradient, and so does not count.
  static bool lacks_input_gradient(const Call& call) {
    std::size_t i = 0;
    return ((call.bindings.input_gradients[i++] == no_slot && !is_typed<In>) || ...);
  }

  // Zeroes one result of the layer. Its memory may have held another buffer, and the layer may add
  // to the result or write only a part of it.
  template <concepts::Tensor X>
  static void clear(const X& result) {
    if (!std::same_as<typename X::Element, T> || result.size() == 0) return;
    Memory<D>::zero(result.data(), sizeof(T) * to_size(result.size()));
  }

  template <std::size_t... I>
  static void clear_input_gradients(const LayerContext& context,
                                    std::index_sequence<I...> /*all*/) {
    (clear(context.template input_gradient<I>()), ...);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
