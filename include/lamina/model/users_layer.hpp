// Calls a user's layer, which unlike a built-in one may break its contract.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "lamina/layers/context.hpp"

namespace lamina::detail {

template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
class UsersLayer {
  using Bound = BoundLayer<L, In...>;
  using Out = typename Bound::Output;
  using LayerContext = UserContext<D, T, Out, In...>;
  using Results = Vec<std::span<T>>;  // on the device

 public:
  static void forward(const Call& call) {
    try {
      if constexpr (std::same_as<T, double>) {
        if (call.wiring.audited) {
          return audit(call, run_forward, "output()", {result<Out>(call, call.wiring.output)});
        }
      }
      run_forward(call);
    } catch (Error& error) {
      add_place(error, call, "forward", false);
      throw;
    }
  }

  static void backward(const Call& call) {
    try {
      if constexpr (std::same_as<T, double>) {
        if (call.wiring.audited) {
          const Slot* slot = call.wiring.input_gradients.data();
          return audit(call, run_backward, "input_gradient()", {result<In>(call, *slot++)...});
        }
      }
      run_backward(call);
    } catch (Error& error) {
      add_place(error, call, "backward", lacks_rows(call));
      throw;
    }
  }

 private:
  static void run_forward(const Call& call) { Bound::forward(LayerContext{call}); }
  static void run_backward(const Call& call) { Bound::backward(LayerContext{call}); }

  // An input that is not of the model's scalar never has a gradient, which surprises nobody.
  static bool lacks_rows(const Call& call) {
    std::size_t i = 0;
    return ((call.wiring.input_gradients[i++] == no_slot && !is_typed<In>) || ...);
  }

  // Assigns, so that an exception that derives from Error keeps its type.
  LAMINA_COLD static void add_place(Error& error, const Call& call, const char* function,
                                    bool no_rows) {
    const std::string_view path{call.wiring.path.data(), call.wiring.path.size()};
    const std::string place = path.empty() ? "" : text(" (layer \"", path, "\")");
    const char* hint =
        no_rows ? "; note that input_gradient() has no rows here, since nothing needs it" : "";
    error = Error(text("in ", function, " of ", std::string_view{L::name}, place, ": ",
                       std::string_view{error.what()}, std::string_view{hint}));
  }

  template <Field F>
  static std::span<T> result(const Call& call, Slot slot) {
    if (is_typed<F> || slot == no_slot) return {};
    return {static_cast<T*>(call.pass.addresses[slot]),
            to_size(call.pass.batch * ShapeOf<F>::size)};
  }

  // A NaN that was in a result and is still there shows that the layer read it or left it, unless
  // the layer makes one from zeros too.
  LAMINA_COLD static void audit(const Call& call, void (&run)(const Call&), std::string_view name,
                                const Results& results) {
    const auto gives_nan_from = [&](T start) {
      for (const std::span<T> each : results) fill_with(each, start);
      run(call);
      return std::any_of(results.begin(), results.end(), has_nan);
    };
    if (!gives_nan_from(std::numeric_limits<T>::quiet_NaN())) return;
    if (gives_nan_from(0)) fail(name, " has a NaN, so the gradients cannot be checked");
    fail("it must overwrite every element of ", name,
         ", and not add to it or read it first, since it starts with arbitrary values");
  }

  static void fill_with(std::span<T> values, T value) {
    if (values.empty()) return;
    Vec<T> host(values.size());
    std::fill(host.begin(), host.end(), value);
    transfer<D, Cpu>(values.data(), host.data(), values.size_bytes());
  }

  static bool has_nan(std::span<T> values) {
    if (values.empty()) return false;
    Vec<T> host(values.size());
    transfer<Cpu, D>(host.data(), values.data(), values.size_bytes());
    return std::any_of(host.begin(), host.end(), [](T value) { return std::isnan(value); });
  }
};

}  // namespace lamina::detail
