// Traced layers and their values.
#include <concepts>
#include <lamina/lamina.hpp>

#include "expect.hpp"

namespace api::forward_names {
using namespace lamina;

struct Scaled {
  template <concepts::Shape S, auto Type, class Target>
  static auto forward(Traced<S, Type, Target> x) {
    using Value = decltype(x);
    static_assert(std::same_as<typename Value::Shape, Shape<dynamic, 3>>);
    static_assert(std::floating_point<typename Value::Element>);
    static_assert(Value::shape[0] == dynamic && Value::shape[-1] == 3 && Value::shape.size() == 2);
    if (is_training()) x += buffer<"shift", Shape<3>>(Constant{1});
    return layer<"fc", Linear<2>>(x * parameter<"gain", Shape<3>>(Normal{}));
  }
};

struct Resumed {
  static auto forward(auto x, auto h) { return layer_with_state<"gru", GRU<2>>(x, h); }
};
using Resumption = Inputs<Named<"x", Shape<5, 3>>, Named<"h", Shape<1, 2>>>;
static_assert(
    std::same_as<Model<Resumed, Resumption>::Output, std::tuple<Shape<5, 2>, Shape<1, 2>>>);

void count(const Model<Scaled, Shape<3>>& model) { expect<Index>(count_parameters(model)); }

}  // namespace api::forward_names
