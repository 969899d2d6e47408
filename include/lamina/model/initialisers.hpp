// Other starting values for parameters than their layers', with the formulas of torch.nn.init.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/ops/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// The function that follows a layer, which decides the gain of its weights.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// Whether weights keep the variance of the forward pass or of the backward pass.
enum class FanMode : std::uint8_t { fan_in, fan_out };

/// As `torch.nn.init.calculate_gain`. Only `leaky_relu` uses the slope.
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

/// Uniform about zero, with a deviation of gain / sqrt(fan). `a` is the slope of `leaky_relu`.
struct KaimingUniform {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Normal about zero, with the deviation of `KaimingUniform`.
struct KaimingNormal {
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// Uniform about zero, with a deviation of gain * sqrt(2 / (fan_in + fan_out)).
struct XavierUniform {
  double gain = 1;
};

/// Normal about zero, with the deviation of `XavierUniform`.
struct XavierNormal {
  double gain = 1;
};

/// Normal, with this mean and standard deviation.
struct Normal {
  double mean = 0;
  double std = 1;
};

/// Uniform in [a, b).
struct Uniform {
  double a = 0;
  double b = 1;
};

/// Every element is `val`.
struct Constant {
  double val = 0;
};

namespace detail {

template <class I>
concept Kaiming = std::same_as<I, KaimingUniform> || std::same_as<I, KaimingNormal>;
template <class I>
concept Xavier = std::same_as<I, XavierUniform> || std::same_as<I, XavierNormal>;
template <class I>
concept Initialiser = Kaiming<I> || Xavier<I> || std::same_as<I, Normal> ||
                      std::same_as<I, Uniform> || std::same_as<I, Constant>;

// The Normal or the Uniform that an initialiser means for a tensor.
template <Initialiser I>
auto distribution_for(const I& initialiser, const TensorInfo& entry) {
  if constexpr (Kaiming<I> || Xavier<I>) {
    // The first axis is the outputs, the second the inputs, and any others are a kernel.
    const Index fan_in = entry.size() / entry.shape()[0];
    const Index fan_out = entry.size() / entry.shape()[1];
    double deviation = 0;
    if constexpr (Kaiming<I>) {
      deviation = calculate_gain(initialiser.nonlinearity, initialiser.a) /
                  std::sqrt(initialiser.mode == FanMode::fan_in ? fan_in : fan_out);
    } else {
      deviation = initialiser.gain * std::sqrt(2 / static_cast<double>(fan_in + fan_out));
    }
    if constexpr (std::same_as<I, KaimingNormal> || std::same_as<I, XavierNormal>) {
      return Normal{.std = deviation};
    } else {
      return Uniform{.a = -std::numbers::sqrt3 * deviation, .b = std::numbers::sqrt3 * deviation};
    }
  } else if constexpr (std::same_as<I, Constant>) {
    return Uniform{.a = initialiser.val, .b = initialiser.val};
  } else {
    return initialiser;
  }
}

// What draws a distribution's numbers. Throws if some would not be finite as a T.
template <concepts::Scalar T>
ops::NormalNumbers numbers_for(Normal normal, std::string_view name) {
  constexpr double most_deviations = 9;  // that 53 random bits can give
  const double largest = std::abs(normal.mean) + most_deviations * normal.std;
  if (!(normal.std >= 0 && std::isfinite(static_cast<T>(largest)))) {
    fail("initialize needs a finite mean and a finite deviation of 0 or more, but \"", name,
         "\" would get ", normal.mean, " and ", normal.std);
  }
  return {normal.mean, normal.std};
}

template <concepts::Scalar T>
ops::UniformNumbers numbers_for(Uniform uniform, std::string_view name) {
  const auto low = static_cast<T>(uniform.a);
  const auto high = static_cast<T>(uniform.b);
  const double width = double{high} - double{low};
  if (!(width >= 0 && std::isfinite(width))) {
    fail("initialize needs finite bounds in rising order, but \"", name, "\" would get ", uniform.a,
         " and ", uniform.b);
  }
  return {low, width, std::nextafter(high, low)};
}

// The places in `entries` of the parameters that match and have enough axes. Throws if none do.
LAMINA_LAZY std::vector<Index> parameters_to_initialise(std::span<const TensorInfo> entries,
                                                        std::string_view pattern,
                                                        std::size_t least_rank) {
  std::vector<Index> numbers;
  bool matched = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].trained() || !matches(pattern, entries[i].name)) continue;
    matched = true;
    if (entries[i].shape().size() >= least_rank) numbers.push_back(static_cast<Index>(i));
  }
  if (!matched) fail("no parameter matches \"", pattern, "\". ", nearest_names(entries, pattern));
  if (numbers.empty()) {
    fail("Kaiming and Xavier need two or more axes, which no parameter that matches \"", pattern,
         "\" has");
  }
  return numbers;
}

}  // namespace detail

/// Draws new values for the parameters that `pattern` matches, as in "fc", "*.weight" or "*".
/// Kaiming and Xavier pass over those with fewer than two axes, and an `Embedding`'s padding row
/// is zeros. The values depend only on the seed
/// and on the tensor's place in the model. Throws, and leaves the model as it was, if there is
/// nothing to draw or a setting is out of range.
template <concepts::Model M, detail::Initialiser I>
void initialize(M& model, std::string_view pattern, const I& initialiser, Seed seed) {
  static_assert(!std::is_const_v<M>, "initialize needs a model that is not const");
  if constexpr (!std::is_const_v<M> && detail::check_trainable<typename M::Scalar>()) {
    using T = typename M::Scalar;
    const std::span<const detail::TensorInfo> entries = detail::Access::entries(model);
    const std::vector<Index> chosen = detail::parameters_to_initialise(
        entries, pattern, detail::Kaiming<I> || detail::Xavier<I> ? 2 : 0);
    const auto numbers_of = [&](Index place) {
      const detail::TensorInfo& entry = entries[detail::to_size(place)];
      return detail::numbers_for<T>(detail::distribution_for(initialiser, entry), entry.name);
    };
    for (const Index place : chosen) numbers_of(place);  // throws before anything is written

    for (const Index place : chosen) {
      const detail::TensorInfo& entry = entries[detail::to_size(place)];
      Tensor<Shape<dynamic>, Cpu, T> values(entry.size());
      // A new model's values are those of pass 0.
      const detail::RandomStream stream{seed, detail::Purpose::initialisation,
                                        static_cast<std::uint32_t>(place), 1};
      const detail::ops::DrawPair<decltype(numbers_of(place)), T> draw{numbers_of(place), stream,
                                                                       values.data(), entry.size()};
      detail::for_each_position(detail::Queue<Cpu>::current(), detail::divide_up(entry.size(), 2),
                                draw);
      if (entry.spec.zero_row >= 0) {
        const Index width = entry.size() / entry.shape()[0];
        std::fill_n(values.data() + entry.spec.zero_row * width, width, T(0));
      }
      detail::Access::state(model).write(entry, values.data());
    }
  }
}

/// The same, with the model's seed.
template <concepts::Model M, detail::Initialiser I>
void initialize(M& model, std::string_view pattern, const I& initialiser) {
  initialize(model, pattern, initialiser, model.seed());
}

}  // namespace lamina::inline LAMINA_ISA
