// Compares backward passes with finite differences.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/model/model.hpp"
#include "lamina/model/standardized.hpp"
#include "lamina/ops/arithmetic.hpp"
#include "lamina/ops/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// A derivative passes if it is within `atol + rtol * |estimate|` of the central difference over
/// `eps` to each side.
struct GradientCheckOptions {
  double eps = 1e-6;
  double atol = 1e-6;
  double rtol = 1e-5;
  /// Of a larger tensor, this many elements are checked, chosen at random.
  Index max_elements = 256;
  Seed seed{};
};

namespace detail {

class GradientChecker {
 public:
  explicit GradientChecker(const GradientCheckOptions& options) : options_(options) {
    if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0 && options.max_elements > 0)) {
      fail("check_gradients needs a positive eps and max_elements, and no negative tolerance");
    }
  }

  // `measure` returns the objective for the present `values`.
  void check(std::string_view name, std::span<double> values, std::span<const double> gradient,
             const std::invocable auto& measure) {
    const Index size = std::ssize(values);
    const Index count = (std::min)(size, options_.max_elements);
    const RandomStream stream{options_.seed, Purpose::shuffle};
    for (Index part = 0; part < count; ++part) {
      const Range range = share_of(size, part, count);
      const std::size_t i = to_size(range.begin + stream.block(part)[0] % range.size());
      const double original = values[i];
      values[i] = original + options_.eps;
      const double above = measure();
      values[i] = original - options_.eps;
      const double below = measure();
      values[i] = original;
      compare(name, i, gradient[i], (above - below) / (2 * options_.eps));
    }
  }

  double largest_error() const { return largest_error_; }

 private:
  void compare(std::string_view name, std::size_t element, double found, double estimate) {
    const double error = std::abs(found - estimate);
    if (!(error <= options_.atol + options_.rtol * std::abs(estimate))) {
      // About what rounding the outputs to float does to an estimate.
      const double noise = 2 * double{std::numeric_limits<float>::epsilon()} / options_.eps;
      const std::string_view hint =
          error > noise * (1 + std::abs(estimate)) || std::isnan(error)
              ? ""
              : "; a float can cause so small a difference, since the check runs in double, so a "
                "layer must compute in its context's Scalar";
      fail("the gradient of \"", name, "\" is wrong at element ", element, ": backward gives ",
           found, ", but finite differences give ", estimate, hint);
    }
    largest_error_ = (std::max)(largest_error_, error);
  }

  GradientCheckOptions options_;
  double largest_error_ = 0;
};

template <concepts::StaticShape... S>
auto random_batches(List<S...> /*shapes*/, Index samples, Seed seed) {
  auto batches = pack(Batch<S, Cpu, double>(samples)...);
  unpack(batches, [&](auto&... each) { (fill_normal(each, Seed{~seed.value++}), ...); });
  return batches;
}

// `model` and `inputs` are copies, which this moves about. The inputs are on the host.
template <concepts::Model M, concepts::Tensor... X>
double check_copy(M model, std::tuple<X...> inputs, const GradientCheckOptions& options) {
  GradientChecker checker{options};
  invent_missing_statistics(model);
  const auto x = std::apply([](auto&... each) { return pack(each.view()...); }, inputs);
  // Each pass is taken back, so all of them see the same masks and statistics.
  const auto forward = [&](bool input_gradient) {
    auto pass = model.forward(x, {.input_gradient = input_gradient});
    Access::core(model).revert(Access::core(pass));
    return pass;
  };

  // The objective is a random combination of the outputs.
  auto weights = random_batches(FieldsIn<typename M::Output>{}, count_samples(x), options.seed);
  const auto objective = [&] {
    double total = 0;
    for_each_pair(forward(false).output(), weights, [&](const auto& output, const auto& weight) {
      const auto y = output.template to<Cpu>();
      total = std::inner_product(weight.begin(), weight.end(), y.begin(), total);
    });
    return total;
  };

  // Three backward passes show a layer that overwrites what it should add to, or writes an input's
  // gradient that nothing asked for.
  constexpr double passes = 3;
  model.zero_grad();
  auto plain = forward(false);
  auto full = forward(true);
  for (auto* pass : {&plain, &full, &full}) model.backward(*pass, weights);

  auto& state = Access::state(model);
  for (const TensorInfo& entry : Access::entries(model)) {
    if (!entry.trained() || entry.frozen) continue;
    std::vector<double> gradient(to_size(entry.size()));
    state.read_gradient(entry, gradient.data());
    for (double& element : gradient) element /= passes;
    std::vector<double> values(gradient.size());
    state.read(entry, values.data());
    checker.check(entry.name, values, gradient, [&] {
      state.write(entry, values.data());
      return objective();
    });
    state.write(entry, values.data());
  }

  const auto check_input = [&]<std::size_t I>(std::integral_constant<std::size_t, I>) {
    auto& input = std::get<I>(inputs);
    if constexpr (std::same_as<decltype(input.data()), double*>) {
      std::remove_reference_t<decltype(input)> gradient = 0 * input;  // if no output reads it
      if (Access::plans(model).input_gradients.input_gradients[I] != no_slot) {
        gradient = full.template input_gradient<I>().template to<Cpu>();
      }
      checker.check(Parts<typename M::Input>::names[I], input.span(), gradient.span(), objective);
    }
  };
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (check_input(std::integral_constant<std::size_t, I>{}), ...);
  }(std::index_sequence_for<X...>{});
  return checker.largest_error();
}

}  // namespace detail

/// Checks the gradients of a model's parameters and of its inputs `x` against finite differences,
/// in training mode, and returns the largest difference. Throws at the first that is wrong, with
/// the tensor's name and the element. The model's scalar must be `double`.
template <concepts::Model M, concepts::Tensors X>
double check_gradients(const M& model, const X& x, const GradientCheckOptions& options = {}) {
  constexpr bool precise = std::same_as<typename M::Scalar, double>;
  static_assert(precise,
                "check_gradients needs a model of doubles: Model<Net, Input, Cpu, double>");
  if constexpr (precise) {
    if constexpr (detail::holds(detail::input_verdict<M, X>())) {
      if (detail::count_samples(x) == 0) detail::fail("check_gradients needs a sample or more");
      return detail::unpack(x, [&](const auto&... each) {
        return detail::check_copy(model, std::tuple{each.template to<Cpu>()...}, options);
      });
    }
  }
  return 0;
}

/// The same for a layer or a network alone, with random parameters and three random samples.
template <concepts::Layer Net, concepts::StaticShape In, concepts::Device D = Cpu>
double check_gradients(const GradientCheckOptions& options = {}) {
  Model<Net, In, D, double> model{options.seed};
  // A parameter that starts at 0 or 1 would hide a missing term or factor.
  Tensor<Shape<dynamic>, D, double> noise(model.parameters().size());
  fill_normal(noise, Seed{options.seed.value + 1}, 0, 0.1);
  model.parameters() += noise;
  Batch<In, Cpu, double> x(3);
  fill_normal(x, options.seed);
  return check_gradients(model, x, options);
}

}  // namespace lamina::inline LAMINA_ISA
