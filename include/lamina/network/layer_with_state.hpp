// Defines `layer_with_state`, with which a `forward` gives an LSTM or a GRU its initial state and
// gets back the final one. layers/recurrent_state.hpp has the layer that it calls.
#pragma once

#include <algorithm>
#include <tuple>

#include "lamina/layers/recurrent_state.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/joining.hpp"
#include "lamina/trace/functions/parts.hpp"
#include "lamina/trace/functions/shapes_as.hpp"

namespace lamina::inline LAMINA_ISA {

/// Inside a `forward`, applies an `LSTM` to `x` from the states h and c, or a `GRU` from h. It
/// returns a tuple of the output and the final states. Each state is (batch, layers * directions,
/// hidden). The layer's parameters have the names that `layer<Path, L>` would give them.
template <detail::Name Path, detail::RecurrentLayer L, detail::trace::Value X,
          detail::trace::Value H, detail::trace::Value... C>
auto layer_with_state(const X& x, const H& h, const C&... c) {
  constexpr Index count = 1 + sizeof...(C);
  const auto initial = cat<1>(h, c...);
  const auto joined = layer<Path, detail::WithState<L, count>>(x, initial);
  // The sizes are positive even after a mistake, which has then been reported already.
  constexpr Index state_size =
      detail::trace::signature_of<H>.extent(1) * detail::trace::signature_of<H>.extent(2) * count;
  constexpr Index rows = (std::max)(state_size / decltype(joined)::shape[2], Index{1});
  const auto states = chunk<1, count>(reshape_as(slice<1, -rows>(joined), initial));
  return std::tuple_cat(std::tuple{slice<1, 0, -rows>(joined)}, states);
}

}  // namespace lamina::inline LAMINA_ISA
