// `initialize` replaces the initial values that layers give their parameters, using the formulas of
// torch.nn.init. The initialisers are plain structs of settings, with PyTorch's names.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/ops/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// A `Nonlinearity` names the activation that follows a layer, which decides the gain of its
/// weights.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// `fan_in` preserves the variance of the forward pass, and `fan_out` that of the backward pass.
enum class FanMode : std::uint8_t { fan_in, fan_out };

/// Returns the same gain as `torch.nn.init.calculate_gain`. Only `leaky_relu` uses the slope.
inline double calculate_gain(Nonlinearity nonlinearity, double slope = 0.01) {
  switch (nonlinearity) {
    case Nonlinearity::tanh:
      return 5.0 / 3;
    case Nonlinearity::relu:
      return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu:
      return std::sqrt(2 / (1 + slope * slope));
    case Nonlinearity::selu:
      return 0.75;
    default:
      return 1;
  }
}

/// Draws uniform values around zero, with a standard deviation of gain / sqrt(fan). `a` is the
/// negative slope of `leaky_relu`.
struct KaimingUniform {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Draws normal values around zero, with the same standard deviation as `KaimingUniform`.
struct KaimingNormal {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Draws uniform values around zero, with a standard deviation of gain * sqrt(2 / (fan_in +
/// fan_out)).
struct XavierUniform {
  double gain = 1;
};

/// Draws normal values around zero, with the same standard deviation as `XavierUniform`.
struct XavierNormal {
  double gain = 1;
};

/// Draws normal values with this mean and standard deviation.
struct Normal {
  double mean = 0;
  double std = 1;
};

/// Draws uniform values in [a, b).
struct Uniform {
  double a = 0;
  double b = 1;
};

/// Sets every element to `val`.
struct Constant {
  double val = 0;
};

namespace detail {

template <class Init>
concept Kaiming = std::same_as<Init, KaimingUniform> || std::same_as<Init, KaimingNormal>;
template <class Init>
concept Xavier = std::same_as<Init, XavierUniform> || std::same_as<Init, XavierNormal>;
template <class Init>
concept Initialiser = Kaiming<Init> || Xavier<Init> || std::same_as<Init, Normal> ||
                      std::same_as<Init, Uniform> || std::same_as<Init, Constant>;

// An AnyInitialiser is an initialiser with its type erased, so that one function serves them all.
struct AnyInitialiser {
  // This says which fan scales the values. Xavier uses `both`, and Kaiming uses one of the two.
  enum class Fan : std::uint8_t { none, in, out, both };

  bool is_normal = false;
  Fan fan = Fan::none;
  // The gain is used if there is a fan, and otherwise one of the two distributions is.
  double gain = 1;
  Normal normal{};
  Uniform uniform{};
};

template <Initialiser Init>
AnyInitialiser erase_initialiser(const Init& initialiser) {
  using Fan = AnyInitialiser::Fan;
  AnyInitialiser any;
  any.is_normal = std::same_as<Init, KaimingNormal> || std::same_as<Init, XavierNormal> ||
                  std::same_as<Init, Normal>;
  if constexpr (Kaiming<Init>) {
    any.fan = initialiser.mode == FanMode::fan_in ? Fan::in : Fan::out;
    any.gain = calculate_gain(initialiser.nonlinearity, initialiser.a);
  } else if constexpr (Xavier<Init>) {
    any.fan = Fan::both;
    any.gain = initialiser.gain;
  } else if constexpr (std::same_as<Init, Constant>) {
    any.uniform = Uniform{initialiser.val, initialiser.val};
  } else if constexpr (std::same_as<Init, Normal>) {
    any.normal = initialiser;
  } else {
    any.uniform = initialiser;
  }
  return any;
}

// Returns the initialiser with its two distributions scaled by the fans of one tensor, if it uses
// fans.
inline AnyInitialiser scaled_for(const TensorInfo& entry, AnyInitialiser initialiser) {
  using Fan = AnyInitialiser::Fan;
  if (initialiser.fan == Fan::none) return initialiser;
  // The first axis of a weight is the outputs, the second is the inputs, and any others are a
  // kernel.
  const Index fan_in = entry.size() / entry.shape()[0];
  const Index fan_out = entry.size() / entry.shape()[1];
  const double deviation =
      initialiser.fan == Fan::both
          ? initialiser.gain * std::sqrt(2 / static_cast<double>(fan_in + fan_out))
          : initialiser.gain / std::sqrt(initialiser.fan == Fan::in ? fan_in : fan_out);
  initialiser.normal.std = deviation;
  initialiser.uniform.a = -std::numbers::sqrt3 * deviation;
  initialiser.uniform.b = std::numbers::sqrt3 * deviation;
  return initialiser;
}

// These two return the sampler of a distribution, for the tensor `name`. They throw if the settings
// are invalid, or if some value would not be finite as a T.
template <concepts::Scalar T>
ops::NormalNumbers sampler_for(Normal normal, std::string_view name) {
  // A normal value that is made from 53 random bits is within 9 standard deviations of the mean.
  constexpr double max_deviations = 9;
  const double largest = std::abs(normal.mean) + max_deviations * normal.std;
  if (!(normal.std >= 0 && std::isfinite(static_cast<T>(largest)))) {
    fail("initialize needs a finite mean and a finite deviation of 0 or more, but \"", name,
         "\" would get ", normal.mean, " and ", normal.std);
  }
  return {normal.mean, normal.std};
}

template <concepts::Scalar T>
ops::UniformNumbers sampler_for(Uniform uniform, std::string_view name) {
  const auto low = static_cast<T>(uniform.a);
  const auto high = static_cast<T>(uniform.b);
  const double width = double{high} - double{low};
  if (!(width >= 0 && std::isfinite(width))) {
    fail("initialize needs finite bounds in rising order, but \"", name, "\" would get ", uniform.a,
         " and ", uniform.b);
  }
  return {low, width, std::nextafter(high, low)};
}

// Returns the indices in `entries` of the parameters that match `pattern` and have at least
// `min_rank` axes. Throws if there are none.
LAMINA_LAZY std::vector<std::size_t> parameters_to_initialise(
    const std::vector<TensorInfo>& entries, std::string_view pattern, std::size_t min_rank) {
  std::vector<std::size_t> chosen;
  bool matched = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].trained() || !matches(pattern, entries[i].name)) continue;
    matched = true;
    if (entries[i].shape().size() >= min_rank) chosen.push_back(i);
  }
  if (!matched) fail("no parameter matches \"", pattern, "\". ", nearest_names(entries, pattern));
  if (chosen.empty()) {
    fail("Kaiming and Xavier need two or more axes, which no parameter that matches \"", pattern,
         "\" has");
  }
  return chosen;
}

// This is `initialize` without the types of the model and the initialiser.
template <concepts::Scalar T, concepts::Device D>
void initialise_parameters(const std::vector<TensorInfo>& entries, State<D>& state,
                           std::string_view pattern, const AnyInitialiser& initialiser, Seed seed) {
  const std::vector<std::size_t> chosen = parameters_to_initialise(
      entries, pattern, initialiser.fan == AnyInitialiser::Fan::none ? 0 : 2);
  const auto with_sampler = [&](const TensorInfo& entry, const auto& use) {
    const AnyInitialiser scaled = scaled_for(entry, initialiser);
    if (scaled.is_normal) {
      use(sampler_for<T>(scaled.normal, entry.name));
    } else {
      use(sampler_for<T>(scaled.uniform, entry.name));
    }
  };
  // Making every sampler first means that a bad setting throws before anything is written.
  for (const std::size_t index : chosen) with_sampler(entries[index], [](auto /*sampler*/) {});

  for (const std::size_t index : chosen) {
    const TensorInfo& entry = entries[index];
    Tensor<Shape<dynamic>, Cpu, T> values(entry.size());
    // A new model draws its values from pass 0 of this stream, so pass 1 is independent of those.
    const RandomStream stream{seed, Purpose::initialisation, static_cast<std::uint32_t>(index), 1};
    with_sampler(entry, [&](auto sampler) {
      const ops::DrawPair<decltype(sampler), T> draw{sampler, stream, values.data(), entry.size()};
      for_each_position(Queue<Cpu>::current(), divide_up(entry.size(), 2), draw);
    });
    if (entry.spec.zero_row >= 0) {
      const Index width = entry.size() / entry.shape()[0];
      std::fill_n(values.data() + entry.spec.zero_row * width, width, T(0));
    }
    state.write(entry, values.data());
  }
}

}  // namespace detail

/// Draws new values for the parameters that `pattern` matches, as in "fc", "*.weight" or "*".
/// Kaiming and Xavier skip parameters with fewer than two axes, and an `Embedding`'s padding row is
/// set to zeros. The values depend only on the seed and on the tensor's position in the model.
/// Throws, and leaves the model as it was, if there is nothing to draw or a setting is out of
/// range.
template <concepts::Model M, detail::Initialiser Init>
void initialize(M& model, std::string_view pattern, const Init& initialiser, Seed seed) {
  static_assert(!std::is_const_v<M>, "initialize needs a model that is not const");
  if constexpr (!std::is_const_v<M> && detail::check_trainable<typename M::Scalar>()) {
    detail::initialise_parameters<typename M::Scalar>(detail::Access::entries(model),
                                                      detail::Access::state(model), pattern,
                                                      detail::erase_initialiser(initialiser), seed);
  }
}

/// Calls `initialize` with the model's own seed.
template <concepts::Model M, detail::Initialiser Init>
void initialize(M& model, std::string_view pattern, const Init& initialiser) {
  initialize(model, pattern, initialiser, model.seed());
}

}  // namespace lamina::inline LAMINA_ISA
