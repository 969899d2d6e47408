// The public names of include/lamina/layers/. Later changes may only add to this file.
#include <array>
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <string_view>

namespace api::layers_names {

using namespace lamina;

using Row = Shape<6>;
using Signal = Shape<4, 8>;
using Picture = Shape<4, 8, 8>;
using Tokens = Of<std::int64_t, Shape<4>>;
template <class A, class B>
using Two = Inputs<Named<"a", A>, Named<"b", B>>;

// A model's type is enough to bind a layer, and compiles none of its kernels.
template <concepts::Layer L, concepts::Input In, concepts::StaticShape Out>
constexpr bool is(std::string_view name) {
  return L::name == name && std::same_as<typename Model<L, In>::Output, Out>;
}

// options.hpp
static_assert(Extent{2, 3}.height == 2 && Extent{2, 3}.width == 3 && Extent{5}.width == 5);
static_assert(std::convertible_to<Index, Extent>);

// Products
static_assert(is<Linear<3>, Row, Shape<3>>("Linear"));
static_assert(is<Linear<3, NoBias>, Signal, Shape<4, 3>>("Linear"));
static_assert(is<Conv2d<2, 3>, Picture, Shape<2, 6, 6>>("Conv2d"));
static_assert(
    is<Conv2d<2, Extent{3, 1}, Stride<2>, Padding<Extent{1, 0}>, Dilation<2>, Groups<2>, NoBias>,
       Picture, Shape<2, 3, 4>>("Conv2d"));
static_assert(is<Conv1d<2, 3, SamePadding>, Signal, Shape<2, 8>>("Conv1d"));
static_assert(is<ConvTranspose2d<2, 3, Stride<2>, Padding<1>, OutputPadding<1>, Dilation<1>,
                                 Groups<2>, NoBias>,
                 Picture, Shape<2, 16, 16>>("ConvTranspose2d"));
static_assert(is<LocallyConnected2d<2, 3, Stride<2>, Padding<1>, NoBias>, Picture, Shape<2, 4, 4>>(
    "LocallyConnected2d"));

// Pools and upsampling
static_assert(is<MaxPool2d<2>, Picture, Shape<4, 4, 4>>("MaxPool2d"));
static_assert(
    is<AvgPool2d<3, Stride<2>, Padding<1>, CeilMode>, Picture, Shape<4, 5, 5>>("AvgPool2d"));
static_assert(
    is<AvgPool1d<3, Stride<2>, Padding<1>, ExcludePadding>, Signal, Shape<4, 4>>("AvgPool1d"));
static_assert(is<MaxPool1d<3, Stride<2>, Padding<1>, CeilMode>, Signal, Shape<4, 5>>("MaxPool1d"));
static_assert(is<AvgPool1d<2>, Signal, Shape<4, 4>>("AvgPool1d"));
static_assert(is<AdaptiveAvgPool2d<Extent{1, 2}>, Picture, Shape<4, 1, 2>>("AdaptiveAvgPool2d"));
static_assert(is<AdaptiveAvgPool1d<3>, Signal, Shape<4, 3>>("AdaptiveAvgPool1d"));
static_assert(is<Upsample<2>, Signal, Shape<4, 16>>("Upsample"));
static_assert(
    is<Upsample<Extent{1, 2}, BilinearMode, AlignCorners>, Picture, Shape<4, 8, 16>>("Upsample"));

// Normalisation and dropout
static_assert(is<BatchNorm1d<>, Row, Row>("BatchNorm1d"));
static_assert(is<BatchNorm2d<Eps<1e-3>, Momentum<0.01>>, Picture, Picture>("BatchNorm2d"));
static_assert(is<Standardize<>, Row, Row>("Standardize"));
static_assert(is<Standardize<Dim<1>>, Signal, Signal>("Standardize"));
static_assert(is<LayerNorm<Dim<1>, Eps<1e-3>, NoAffine, NoBias>, Signal, Signal>("LayerNorm"));
static_assert(is<RMSNorm<Dim<1>, Eps<1e-3>, NoAffine>, Signal, Signal>("RMSNorm"));
static_assert(is<GroupNorm<2, Eps<1e-3>, NoAffine>, Picture, Picture>("GroupNorm"));
static_assert(is<LocalResponseNorm<3, Alpha<1e-3>, Beta<0.5>, Offset<2.0>, WithinMap>, Picture,
                 Picture>("LocalResponseNorm"));
static_assert(is<Dropout<>, Row, Row>("Dropout") && std::same_as<Dropout<>, Dropout<0.5>>);

// Activations
static_assert(is<ReLU, Row, Row>("ReLU"));
static_assert(is<Tanh, Row, Row>("Tanh"));
static_assert(is<Sigmoid, Row, Row>("Sigmoid"));
static_assert(is<SiLU, Row, Row>("SiLU"));
static_assert(is<LeakyReLU<>, Row, Row>("LeakyReLU") && std::same_as<LeakyReLU<>, LeakyReLU<0.01>>);
static_assert(is<ELU<Alpha<0.5>>, Row, Row>("ELU"));
static_assert(is<GELU<ApproximateTanh>, Row, Row>("GELU"));
static_assert(is<Softplus<Beta<2.0>, LinearAbove<10.0>>, Row, Row>("Softplus"));
static_assert(is<Softmax<>, Row, Row>("Softmax"));
static_assert(is<LogSoftmax<Dim<-1>>, Picture, Picture>("LogSoftmax"));

struct Square {
  LAMINA_HOST_DEVICE auto operator()(auto x) const { return x * x; }
};
struct NamedSquare : Square {
  static constexpr std::string_view name = "Square";
};
static_assert(is<ElementwiseLayer<Square>, Row, Row>("ElementwiseLayer"));
static_assert(is<ElementwiseLayer<NamedSquare>, Row, Row>("Square"));

// Merging and rearranging
static_assert(is<Add, Two<Row, Row>, Row>("Add"));
static_assert(is<Multiply, Two<Row, Row>, Row>("Multiply"));
static_assert(is<Concat<>, Two<Signal, Signal>, Shape<8, 8>>("Concat"));
static_assert(is<Concat<Dim<-1>>, Two<Signal, Signal>, Shape<4, 16>>("Concat"));
static_assert(is<Identity, Row, Row>("Identity"));
static_assert(is<Flatten, Signal, Shape<32>>("Flatten"));
static_assert(is<Reshape<2, -1>, Row, Shape<2, 3>>("Reshape"));
static_assert(is<Permute<2, 1>, Signal, Shape<8, 4>>("Permute"));

// Sequences
static_assert(is<Embedding<9, 8, PaddingIdx<0>>, Tokens, Signal>("Embedding"));
static_assert(is<PositionEmbedding<MaxLength<99>>, Signal, Signal>("PositionEmbedding"));
static_assert(is<PositionEmbedding<>, Signal, Signal>("PositionEmbedding"));
static_assert(is<GRU<3>, Signal, Shape<4, 3>>("GRU"));
static_assert(is<LSTM<3, NumLayers<2>, Bidirectional, NoBias, DropoutRate<0.1>, LastStep>,
                 Two<Signal, Of<std::int64_t, Shape<>>>, Row>("LSTM"));
static_assert(is<MultiheadAttention<2, Causal, NoBias, DropoutRate<0.1>>,
                 Two<Signal, Of<std::uint8_t, Shape<4>>>, Signal>("MultiheadAttention"));
static_assert(is<MultiheadAttention<2>, Two<Signal, Signal>, Signal>("MultiheadAttention"));
static_assert(std::same_as<TransformerDecoderLayer<2>, TransformerDecoderLayer<2, 2048>>);
static_assert(is<TransformerDecoderLayer<2, 8, Causal>, Two<Signal, Signal>, Signal>(
    "TransformerDecoderLayer"));

// A type may derive from a layer, to give it a short name.
struct Head : Linear<3> {};
static_assert(is<Head, Row, Shape<3>>("Linear"));

// A user's layer may have any bases and template arguments.
template <class Tag>
struct Mixin {};
template <Index Size>
struct Copying {
  static constexpr std::string_view name = "Copying";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static void forward(const auto& context) { copy(context.input(), context.output()); }
    static void backward(const auto& /*context*/) {}
  };
};
template <class Tag>
struct Tagged : Copying<3>, private Mixin<Tag> {};
inline auto tagged() { return Model<Tagged<struct Incomplete>, Row>{}; }

// parameter.hpp
constexpr Parameter plain{.name = "weight"};
static_assert(plain.name == "weight" && plain.fan_in == 0 && plain.gain == 1 && plain.value == 0 &&
              plain.deviation == 0 && plain.zero_row == -1 &&
              plain.role == Parameter::Role::trained);

// A user's layer, with every part of the contract and every member of its context.
struct Own {
  static constexpr std::string_view name = "Own";

  template <concepts::StaticShape In, class Other>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == 1, "Own needs an input with one axis") &&
           LAMINA_NEEDS((std::same_as<Other, Tokens>), "Own needs tokens as its second input");
  }

  template <concepts::StaticShape In, class Other>
  struct Bound {
    using Output = Shape<2>;
    static constexpr bool streams = false;
    static constexpr std::array parameters{
        Parameter{.name = "weight",
                  .shape = {2, In::size},
                  .fan_in = In::size,
                  .gain = 2,
                  .value = 0,
                  .deviation = 0,
                  .zero_row = 1,
                  .order = {1, 0},
                  .role = Parameter::Role::trained},
        Parameter{.name = "mean", .shape = {2}, .role = Parameter::Role::buffer},
        Parameter{.name = "calls", .role = Parameter::Role::counter},
        Parameter{.name = "bias", .shape = {2}, .role = Parameter::Role::absent}};

    template <class Context>
    static void forward(const Context& context) {
      static_assert(std::same_as<typename Context::Device, Cpu>);
      static_assert(std::same_as<typename Context::Scalar, float>);
      [[maybe_unused]] const Index samples = context.batch_size();
      [[maybe_unused]] const bool training = context.training();
      gives<Shape<dynamic, 6>, const float>(context.input());
      gives<Shape<dynamic, 4>, const std::int64_t>(context.template input<1>());
      gives<Shape<dynamic, 2>, float>(context.output());
      gives<Shape<dynamic>, const float>(context.parameter(0));
      gives<Shape<dynamic>, float>(context.buffer(1));
      gives<Shape<dynamic>, std::int64_t>(context.counter(2));
    }

    static void backward(const auto& context) {
      gives<Shape<dynamic, 2>, const float>(context.output_gradient());
      gives<Shape<dynamic, 6>, float>(context.input_gradient());
      gives<Shape<dynamic, 6>, float>(context.template input_gradient<0>());
      gives<Shape<dynamic>, float>(context.gradient(0));
    }

    template <class S, class T>
    static void gives(const std::same_as<View<S, Cpu, T>> auto& /*view*/) {}
  };
};
static_assert(concepts::Layer<Own> && !concepts::Layer<NoBias>);

inline Index with_own_layer() {
  const Model<Own, Two<Row, Tokens>> model;
  static_assert(decltype(model)::parameter_count == 12);
  return model.parameters().size();
}

}  // namespace api::layers_names
