// error: layer_needs_a_backward_pass<Copy, Shape<8>>
// shows: static void backward(const auto& context)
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
  };
};

int main() {
  const Model<Sequential<Linear<8>, Residual<Copy>, Linear<2>, Copy>, Shape<3>> model;
  model.predict(Batch<Shape<3>>(1));
}
