// error: layer_needs_static_shapes<Copy, Shape<-1, 8>>
// shows: write concepts::Shape for StaticShape
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

struct Copy {
  static constexpr std::string_view name = "Copy";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static void forward(const auto& context) { copy(context.input(), context.output()); }
    static void backward(const auto& /*context*/) {}
  };
};

int main() { const Model<Sequential<Linear<8>, Copy, Linear<2>>, Shape<dynamic, 3>> model; }
