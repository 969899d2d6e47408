// The activations. The planner can fuse the first three, whose formulas are in
// backend/activation.hpp. The rest are generic functions, differentiated as a user's are.
#pragma once

#include <numbers>
#include <type_traits>

#include "lamina/layers/coefficients.hpp"
#include "lamina/layers/elementwise.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The gradient of the input of the activation that made the context's output.
template <class Context>
void undo_activation(const Context& context, Activation kind) {
  if (context.input_gradient().data() == nullptr) return;
  const typename Context::Scalar* y = context.output().data();
  for_each(context.queue(), context.output().size(), ActivationGradient{kind},
           context.input_gradient().data(), y, context.output_gradient().data());
}

template <Activation Which, concepts::StaticShape In>
struct BoundActivation {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::activation,
                                 .layout = Layout::any,
                                 .activation = Which,
                                 .keeps_input = false,
                                 .in_place = true,
                                 .flops = In::size};

  static void forward(const auto& context) {
    for_each(context.queue(), context.output().size(), Activate{Which}, context.output().data(),
             context.input().data());
  }

  static void backward(const auto& context) { undo_activation(context, Which); }
};

struct LeakyRectifier {
  double slope;

  LAMINA_HOST_DEVICE auto operator()(auto x) const { return where(x > 0, x, slope * x); }
};

struct ExponentialUnit {
  double alpha;

  LAMINA_HOST_DEVICE auto operator()(auto x) const { return where(x > 0, x, alpha * expm1(x)); }
};

// 1 + erf would cancel for a negative x.
struct GaussianUnit {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    constexpr double root_of_half = std::numbers::sqrt2 / 2;
    return 0.5 * x * erfc(x * -root_of_half);
  }
};

// So would 1 + tanh(u), which is 2 sigmoid(2 u).
struct ApproximateGaussianUnit {
  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x * sigmoid(x * (scale + 0.044715 * scale * (x * x)));
  }
};

struct SigmoidUnit {
  LAMINA_HOST_DEVICE auto operator()(auto x) const { return x * sigmoid(x); }
};

struct SoftRectifier {
  double beta;
  double inverse_beta;
  double threshold;

  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    const auto scaled = beta * x;
    return where(scaled > threshold, x, inverse_beta * log1p(exp(scaled)));
  }
};

// Makers of those functions. The settings stay out of a kernel's type, so it is compiled once.
template <Real Slope>
struct MakeLeakyRectifier {
  static LeakyRectifier make() { return LeakyRectifier{Slope.value}; }
};

template <class Given>
struct MakeExponentialUnit {
  static constexpr double alpha = Given::template get<OptionKind::alpha>(Real{1}).value;

  static ExponentialUnit make() { return ExponentialUnit{alpha}; }
};

template <class Given>
struct MakeSoftRectifier {
  static constexpr double beta = Given::template get<OptionKind::beta>(Real{1}).value;
  static constexpr double threshold = Given::template get<OptionKind::threshold>(Real{20}).value;

  static SoftRectifier make() { return SoftRectifier{beta, 1 / beta, threshold}; }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// y = max(x, 0). A NaN passes through.
struct ReLU {
  static constexpr std::string_view name = "ReLU";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::relu, In>;
};

/// y = tanh(x)
struct Tanh {
  static constexpr std::string_view name = "Tanh";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::tanh, In>;
};

/// y = 1 / (1 + exp(-x))
struct Sigmoid {
  static constexpr std::string_view name = "Sigmoid";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::sigmoid, In>;
};

/// y = x where x > 0, and `Slope` x elsewhere.
template <detail::Real Slope = detail::Real(0.01)>
struct LeakyReLU {
  static constexpr std::string_view name = "LeakyReLU";

 private:
  friend detail::PartAccess;
  using Spelling = LeakyReLU;

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, detail::MakeLeakyRectifier<Slope>>;
};

/// y = x where x > 0, and alpha (exp(x) - 1) elsewhere. Option: `Alpha<1.0>`.
template <class... Options>
struct ELU {
  static constexpr std::string_view name = "ELU";

 private:
  friend detail::PartAccess;
  using Spelling = ELU;
  using Given = detail::OptionList<Options...>;

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({detail::OptionKind::alpha}),
                        "ELU takes no option but Alpha, once");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, detail::MakeExponentialUnit<Given>>;
};

/// Makes a `GELU` x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, as `approximate="tanh"` does.
struct ApproximateTanh : detail::Option<detail::OptionKind::approximate, true> {};

/// y = x (1 + erf(x / sqrt(2))) / 2. Option: `ApproximateTanh`.
template <class... Options>
struct GELU {
  static constexpr std::string_view name = "GELU";

 private:
  friend detail::PartAccess;
  using Spelling = GELU;
  using Given = detail::OptionList<Options...>;
  using Function = std::conditional_t<Given::has(detail::OptionKind::approximate),
                                      detail::ApproximateGaussianUnit, detail::GaussianUnit>;

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({detail::OptionKind::approximate}),
                        "GELU takes no option but ApproximateTanh, once");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, detail::MakeDefault<Function>>;
};

/// y = x sigmoid(x)
struct SiLU {
  static constexpr std::string_view name = "SiLU";

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, detail::MakeDefault<detail::SigmoidUnit>>;
};

/// Where beta x is above this, a `Softplus` gives x itself.
template <detail::Real Value>
struct LinearAbove : detail::Option<detail::OptionKind::threshold, Value> {};

/// y = log(1 + exp(beta x)) / beta. Options: `Beta<1.0>` and `LinearAbove<20.0>`.
template <class... Options>
struct Softplus {
  static constexpr std::string_view name = "Softplus";

 private:
  friend detail::PartAccess;
  using Spelling = Softplus;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  using Maker = detail::MakeSoftRectifier<Given>;

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({beta, threshold}),
                        "Softplus takes no options but Beta and LinearAbove, once each") &&
           LAMINA_NEEDS(Maker::beta != 0, "Softplus needs a Beta other than 0");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, Maker>;
};

}  // namespace lamina
