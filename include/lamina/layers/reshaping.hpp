// Layers that compute nothing. The planner drops them, so they need no functions.
#pragma once

#include "lamina/layers/layer.hpp"

namespace lamina {

/// Passes its input on.
struct Identity {
  static constexpr std::string_view name = "Identity";

  template <detail::Field In>
  struct Bound {
    using Output = In;
    static constexpr detail::Traits traits{.kind = detail::Kind::identity};
  };
};

/// Makes each sample one row of its elements, in row-major order.
struct Flatten {
  static constexpr std::string_view name = "Flatten";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = Shape<In::size>;
    static constexpr detail::Traits traits{.kind = detail::Kind::view};
  };
};

}  // namespace lamina
