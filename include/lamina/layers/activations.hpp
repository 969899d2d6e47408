// Defines the activation layers, which are of two sorts.
//
// The derivatives of ReLU, Tanh and Sigmoid can be computed from their outputs, so the value before
// the activation never has to be stored. That lets the planner fuse them into the preceding layer's
// kernel. Their formulas are in backend/activation.hpp.
//
// Each of the others is a generic function, which elementwise.hpp differentiates automatically, as
// it does a user's. `where(condition, a, b)` is `condition ? a : b` for each element.
#pragma once

#include <numbers>
#include <type_traits>

#include "lamina/layers/coefficients.hpp"
#include "lamina/layers/elementwise.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Computes the input's gradient for a layer that ends in this activation, from the layer's output
// and the output's gradient. It does nothing if that gradient is not needed.
template <class Context>
void activation_backward(const Context& context, Activation kind) {
  if (context.input_gradient().data() == nullptr) return;
  const typename Context::Scalar* y = context.output().data();
  for_each(context.queue(), context.output().size(), ActivationGradient{kind},
           context.input_gradient().data(), y, context.output_gradient().data());
}

// Implements a fusable activation for the input shape `In`. Its functions run only where the
// planner could not fuse it.
template <Activation Which, concepts::Shape In>
struct BoundActivation {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::activation,
                                 .layout = Layout::any,
                                 .activation = Which,
                                 .keeps_input = false,
                                 .in_place = true,
                                 .flops = static_size<In>,
                                 .definition = {Computes::activation}};

  static void forward(const auto& context) {
    for_each(context.queue(), context.output().size(), Activate{Which}, context.output().data(),
             context.input().data());
  }

  static void backward(const auto& context) { activation_backward(context, Which); }
};

struct LeakyReluFunction {
  double slope;

  LAMINA_HOST_DEVICE auto operator()(auto x) const { return where(x > 0, x, slope * x); }
};

struct EluFunction {
  double alpha;

  LAMINA_HOST_DEVICE auto operator()(auto x) const { return where(x > 0, x, alpha * expm1(x)); }
};

// This is the exact GELU. It computes 1 + erf(u) as erfc(-u), which avoids cancellation for
// negative x.
struct GeluFunction {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    constexpr double root_of_half = std::numbers::sqrt2 / 2;
    return 0.5 * x * erfc(x * -root_of_half);
  }
};

// This is GELU's tanh approximation. It computes 1 + tanh(u) as 2 sigmoid(2 u), which avoids
// cancellation for negative x.
struct TanhGeluFunction {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x * sigmoid(x * (scale + 0.044715 * scale * (x * x)));
  }
};

struct SiluFunction {
  LAMINA_HOST_DEVICE auto operator()(auto x) const { return x * sigmoid(x); }
};

struct SoftplusFunction {
  double beta;
  double inverse_beta;
  double threshold;

  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    const auto scaled = beta * x;
    return where(scaled > threshold, x, inverse_beta * log1p(exp(scaled)));
  }
};

// These factories copy a layer's compile-time options into the members of its function. The options
// thus stay out of the kernel's type, and one compiled kernel serves all their values.
template <Real Slope>
struct MakeLeakyRelu {
  static constexpr Definition definition{.computes = Computes::leaky_relu, .alpha = Slope.value};

  static LeakyReluFunction make() { return LeakyReluFunction{Slope.value}; }
};

template <class Given>
struct MakeElu {
  static constexpr double alpha = Given::template get<OptionKind::alpha>(Real{1}).value;

  static constexpr Definition definition{.computes = Computes::elu, .alpha = alpha};

  static EluFunction make() { return EluFunction{alpha}; }
};

template <class Given>
struct MakeSoftplus {
  static constexpr double beta = Given::template get<OptionKind::beta>(Real{1}).value;
  static constexpr double threshold = Given::template get<OptionKind::threshold>(Real{20}).value;

  static constexpr Definition definition{
      .computes = Computes::softplus, .beta = beta, .threshold = threshold};

  static SoftplusFunction make() { return SoftplusFunction{beta, 1 / beta, threshold}; }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = max(x, 0). A NaN passes through unchanged.
struct ReLU {
  static constexpr std::string_view name = "ReLU";

 private:
  friend detail::PartAccess;

  template <concepts::Shape In>
  using Bound = detail::BoundActivation<detail::Activation::relu, In>;
};

/// Computes y = tanh(x).
struct Tanh {
  static constexpr std::string_view name = "Tanh";

 private:
  friend detail::PartAccess;

  template <concepts::Shape In>
  using Bound = detail::BoundActivation<detail::Activation::tanh, In>;
};

/// Computes y = 1 / (1 + exp(-x)).
struct Sigmoid {
  static constexpr std::string_view name = "Sigmoid";

 private:
  friend detail::PartAccess;

  template <concepts::Shape In>
  using Bound = detail::BoundActivation<detail::Activation::sigmoid, In>;
};

/// Computes y = x where x > 0, and y = `Slope` * x elsewhere.
template <detail::Real Slope = detail::Real(0.01)>
struct LeakyReLU {
  static constexpr std::string_view name = "LeakyReLU";

 private:
  friend detail::PartAccess;
  using Spelling = LeakyReLU;

  template <concepts::Shape In>
  using Bound = detail::BoundElementwise<In, detail::MakeLeakyRelu<Slope>>;
};

/// Computes y = x where x > 0, and y = alpha (exp(x) - 1) elsewhere. The only option is `Alpha`
/// (default 1).
template <class... Options>
struct ELU {
  static constexpr std::string_view name = "ELU";

 private:
  friend detail::PartAccess;
  using Spelling = ELU;
  using Given = detail::OptionList<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({detail::OptionKind::alpha}),
                        "ELU takes no option but Alpha, once");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundElementwise<In, detail::MakeElu<Given>>;
};

/// Makes `GELU` compute x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, as PyTorch's
/// `approximate="tanh"` does.
struct ApproximateTanh : detail::Option<detail::OptionKind::approximate, true> {};

/// Computes y = x (1 + erf(x / sqrt(2))) / 2. The only option is `ApproximateTanh`.
template <class... Options>
struct GELU {
  static constexpr std::string_view name = "GELU";

 private:
  friend detail::PartAccess;
  using Spelling = GELU;
  using Given = detail::OptionList<Options...>;
  using Factory =
      std::conditional_t<Given::has(detail::OptionKind::approximate),
                         detail::MakeDefault<detail::TanhGeluFunction, detail::Computes::tanh_gelu>,
                         detail::MakeDefault<detail::GeluFunction, detail::Computes::gelu>>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({detail::OptionKind::approximate}),
                        "GELU takes no option but ApproximateTanh, once");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundElementwise<In, Factory>;
};

/// Computes y = x sigmoid(x).
struct SiLU {
  static constexpr std::string_view name = "SiLU";

 private:
  friend detail::PartAccess;

  template <concepts::Shape In>
  using Bound =
      detail::BoundElementwise<In,
                               detail::MakeDefault<detail::SiluFunction, detail::Computes::silu>>;
};

/// Makes `Softplus` return x itself where beta x is above this value. PyTorch calls it `threshold`.
template <detail::Real Value>
struct LinearAbove : detail::Option<detail::OptionKind::threshold, Value> {};

/// Computes y = log(1 + exp(beta x)) / beta. The options are `Beta` (default 1) and `LinearAbove`
/// (default 20).
template <class... Options>
struct Softplus {
  static constexpr std::string_view name = "Softplus";

 private:
  friend detail::PartAccess;
  using Spelling = Softplus;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  using Factory = detail::MakeSoftplus<Given>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({beta, threshold}),
                        "Softplus takes no options but Beta and LinearAbove, once each") &&
           LAMINA_NEEDS(Factory::beta != 0, "Softplus needs a Beta other than 0");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundElementwise<In, Factory>;
};

}  // namespace lamina
