// The public names of include/lamina/model/. Later changes may only add to this file.
#include <array>
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace api::model_names {

using namespace lamina;

using Row = Shape<4>;
using Pair = Shape<2>;
using Steps = Shape<5, 4>;
using Flat = Shape<dynamic>;

template <class T>
void gives(const std::same_as<T> auto& /*value*/) {}

// composition.hpp and transformer.hpp
template <concepts::Layer L, concepts::Input In>
constexpr bool is(std::string_view name, Index parameters) {
  return L::name == name && Model<L, In>::parameter_count == parameters;
}

struct Tower : Sequential<Linear<4>, ReLU> {};
static_assert(is<Tower, Row>("Sequential", 20));
static_assert(is<Repeat<3, Tower>, Row>("Repeat", 60));
static_assert(is<Residual<Tower, Linear<4, NoBias>>, Row>("Residual", 36));
static_assert(std::same_as<Residual<Tower>, Residual<Tower, Identity>>);
static_assert(is<TransformerEncoderLayer<2, 8, DropoutRate<0.2>, NormFirst, Causal, Eps<1e-6>,
                                         NoBias, WithActivation<GELU<>>>,
                 Steps>("TransformerEncoderLayer", 136));
static_assert(std::same_as<TransformerEncoderLayer<2>, TransformerEncoderLayer<2, 2048>>);

// graph.hpp and sharing.hpp
using Twins = Graph<Node<"left", Linear<2>, "a">, Node<"right", Shared<"left">, "input1">,
                    Node<"back", Transposed<"left", NoBias>>, Outputs<"right", "back">>;
using Both = Inputs<Named<"a", Row>, Named<"b", Row>>;
static_assert(is<Twins, Both>("Graph", 10));
static_assert(Shared<"left">::name == "Shared" && Transposed<"left">::name == "Transposed");

// model.hpp, pass.hpp, precision.hpp and concept.hpp
using Small = Model<Linear<2>, Row>;
static_assert(std::same_as<Small, Model<Linear<2>, Row, Cpu, float>>);
static_assert(std::same_as<Small::Network, Linear<2>> && std::same_as<Small::Input, Row> &&
              std::same_as<Small::Output, Pair>);
static_assert(std::same_as<Small::Device, Cpu> && std::same_as<Small::Scalar, float>);
static_assert(std::same_as<Model<Twins, Both>::Output, std::tuple<Pair, Row>>);
static_assert(std::copyable<Small> && std::default_initializable<Small> &&
              !std::convertible_to<Seed, Small>);
static_assert(std::movable<Small::Pass> && std::default_initializable<Small::Pass> &&
              !std::copy_constructible<Small::Pass>);
static_assert(concepts::Model<Small> && !concepts::Model<Tower>);
static_assert(concepts::Model<Model<Linear<2>, Row, Cpu, float, Tf32>>);
static_assert(concepts::Model<Model<Linear<2>, Row, Cpu, float, Bf16>>);
static_assert(concepts::Model<Model<Linear<2>, Row, Cpu, Fixed<16, 8>>>);
static_assert(!ForwardOptions{}.input_gradient && !FreezeOptions{}.statistics);

inline void passes(const Batch<Row>& x, const Batch<Pair>& dy) {
  Small model{Seed{1}};
  gives<Seed>(model.seed());
  gives<std::string>(model.summary());
  gives<std::string>(model.summary(x));
  gives<Batch<Pair>>(std::as_const(model).predict(x));

  gives<Small::Pass>(model.forward(x));
  Small::Pass pass = model.forward(x.view(), ForwardOptions{.input_gradient = true});
  gives<View<Shape<dynamic, 2>, Cpu, const float>>(pass.output());
  model.zero_grad();
  model.backward(pass, dy);
  gives<View<Shape<dynamic, 4>, Cpu, const float>>(pass.input_gradient());

  gives<View<Flat>>(model.parameters());
  gives<View<Flat>>(model.gradients());
  gives<View<Flat, Cpu, const float>>(std::as_const(model).parameters());
  gives<View<Flat, Cpu, const float>>(std::as_const(model).gradients());

  model.freeze();
  model.freeze("weight");
  model.freeze("*", FreezeOptions{.statistics = true});
  model.unfreeze();
  model.unfreeze("bias");
  model.set_dropout("*", 0.25);
}

inline void kept_names(Small& model, const Small& fixed, const std::vector<std::string>& names) {
  using Names = std::vector<std::string>;
  static_assert(std::same_as<decltype(fixed.columns()), const Names&>);
  static_assert(std::same_as<decltype(fixed.classes()), const Names&>);
  static_assert(std::same_as<decltype(fixed.label_columns()), const Names&>);
  static_assert(std::same_as<decltype(Small{}.classes()), Names>);
  model.set_columns(names);
  model.set_classes({"cat", "dog"});
  model.set_label_columns({});
}

inline void several_inputs_and_outputs(Model<Twins, Both>& model, const Batch<Row>& a) {
  const std::tuple x{a, a};
  const std::tuple<Batch<Pair>, Batch<Row>> y = model.predict(x);
  gives<Batch<Pair>>(model.predict<"left">(x));
  gives<Batch<Pair>>(model.predict<"left", Pair>(x));
  auto pass = model.forward(x, {.input_gradient = true});
  gives<View<Shape<dynamic, 4>, Cpu, const float>>(std::get<1>(pass.output()));
  model.backward(pass, y);
  gives<View<Shape<dynamic, 4>, Cpu, const float>>(pass.input_gradient<1>());
}

// named.hpp
inline void named(Small& model, const Small& fixed, const Tensor<Pair>& values) {
  gives<std::vector<std::string>>(parameter_names(fixed));
  gives<std::vector<std::string>>(buffer_names(fixed));
  gives<std::vector<Index>>(tensor_shape(fixed, "bias"));
  gives<Tensor<Flat>>(get_parameter(fixed, "bias"));
  gives<Tensor<Pair>>(get_parameter<Pair>(fixed, "bias"));
  gives<Tensor<Flat>>(get_gradient(fixed, "bias"));
  gives<Tensor<Pair>>(get_gradient<Pair>(fixed, "bias"));
  gives<Tensor<Flat>>(get_buffer(fixed, "mean"));
  gives<Tensor<Shape<>, Cpu, std::int64_t>>(get_buffer<Shape<>, std::int64_t>(fixed, "calls"));
  set_parameter(model, "bias", values);
  set_gradient(model, "bias", values);
  set_buffer(model, "mean", values);
}

// initialisers.hpp
template <class Kaiming>
constexpr bool has_kaimings_defaults(Kaiming kaiming) {
  return kaiming.a == 0 && kaiming.mode == FanMode::fan_in &&
         kaiming.nonlinearity == Nonlinearity::leaky_relu;
}
static_assert(has_kaimings_defaults(KaimingUniform{}) && has_kaimings_defaults(KaimingNormal{}));
static_assert(XavierUniform{}.gain == 1 && XavierNormal{}.gain == 1 && Constant{}.val == 0);
static_assert(Normal{}.mean == 0 && Normal{}.std == 1 && Uniform{}.a == 0 && Uniform{}.b == 1);

inline void initialisers(Small& model) {
  for (const Nonlinearity each :
       {Nonlinearity::linear, Nonlinearity::sigmoid, Nonlinearity::tanh, Nonlinearity::relu,
        Nonlinearity::leaky_relu, Nonlinearity::selu}) {
    gives<double>(calculate_gain(each));
    gives<double>(calculate_gain(each, 0.2));
  }
  initialize(model, "*",
             KaimingUniform{.a = 1, .mode = FanMode::fan_out, .nonlinearity = Nonlinearity::relu});
  initialize(model, "*",
             KaimingNormal{.a = 1, .mode = FanMode::fan_out, .nonlinearity = Nonlinearity::relu});
  initialize(model, "*", XavierUniform{.gain = 2});
  initialize(model, "*", XavierNormal{.gain = 2});
  initialize(model, "*", Normal{.mean = 1, .std = 2});
  initialize(model, "*", Uniform{.a = -1, .b = 2});
  initialize(model, "*", Constant{.val = 1}, Seed{2});
}

// check_gradients.hpp
constexpr GradientCheckOptions usual;
static_assert(usual.eps == 1e-6 && usual.atol == 1e-6 && usual.rtol == 1e-5 &&
              usual.max_elements == 256 && usual.seed.value == Seed{}.value);

inline void gradients(const Model<Linear<2>, Row, Cpu, double>& model,
                      const Batch<Row, Cpu, double>& x) {
  const GradientCheckOptions options{
      .eps = 1e-5, .atol = 0, .rtol = 1e-4, .max_elements = 9, .seed = Seed{1}};
  gives<double>(check_gradients(model, x));
  gives<double>(check_gradients(model, x, options));
  gives<double>(check_gradients<Linear<2>, Row>());
  gives<double>(check_gradients<Linear<2>, Row, Cpu>(options));
}

// profile.hpp
static_assert(ProfileOptions{}.repeats == 11);

inline void times(const Small& model, const Batch<Row>& x) {
  gives<std::string>(profile(model, x));
  gives<std::string>(profile(model, x, ProfileOptions{.repeats = 3}));
}

// predictor.hpp
static_assert(std::copyable<Predictor<Small>> && !std::convertible_to<Small, Predictor<Small>>);

inline void predictors(const Small& model, const Model<Linear<2>, Steps>& sequential,
                       const Batch<Row>& x) {
  Predictor predictor{model};
  static_assert(std::same_as<decltype(predictor), Predictor<Small>>);
  std::array<float, 2> output{};
  std::vector<float> input(4);
  predictor(x[0], output);
  predictor(input, std::span{output});

  Predictor stream{sequential, Streaming{}};
  static_assert(std::same_as<decltype(stream), Predictor<Model<Linear<2>, Steps>, Streaming>>);
  stream(input, output);
  stream.reset();
}

}  // namespace api::model_names
