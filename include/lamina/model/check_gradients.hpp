// `check_gradients` compares a model's backward pass with finite differences, as
// torch.autograd.gradcheck does. It is mainly for testing a layer that a user has written.
//
// The outputs are reduced to one number, the "objective", by a dot product with fixed random
// weights. The backward pass is given those weights as the gradient of the outputs, so it should
// return the objective's derivatives. Each of those is then estimated again, by moving one element
// up and down.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/model/model.hpp"
#include "lamina/model/standardized.hpp"
#include "lamina/ops/arithmetic.hpp"
#include "lamina/ops/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the settings of `check_gradients`. A derivative passes if it is within `atol + rtol *
/// |estimate|` of the estimate, which is a central difference with a step of `eps`.
struct GradientCheckOptions {
  double eps = 1e-6;
  double atol = 1e-6;
  double rtol = 1e-5;
  /// If a tensor has more elements than this, only this many are checked, chosen at random.
  Index max_elements = 256;
  Seed seed{};
};

namespace detail {

// A GradientChecker compares the gradients of tensors with their estimates, and throws at the first
// that is wrong.
class GradientChecker {
 public:
  explicit GradientChecker(const GradientCheckOptions& options) : options_(options) {
    if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0 && options.max_elements > 0)) {
      fail("check_gradients needs a positive eps and max_elements, and no negative tolerance");
    }
  }

  // Checks the `gradient` of the tensor `values`. `measure` must return the objective for the
  // current contents of `values`, which this changes and then restores.
  void check(std::string_view name, std::span<double> values, std::span<const double> gradient,
             const std::invocable auto& measure) {
    const Index size = std::ssize(values);
    const Index count = (std::min)(size, options_.max_elements);
    const RandomStream stream{options_.seed, Purpose::shuffle};
    for (Index part = 0; part < count; ++part) {
      // One element is picked from each of `count` equal parts, so none is picked twice.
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
      // This is roughly the error that rounding the outputs to float would cause in an estimate.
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

// A ModelObjective runs a copy of a model on a copy of a batch, and reduces the outputs to one
// number. The check changes the elements of both copies.
template <concepts::Device D>
class ModelObjective {
 public:
  // `addresses` gives each input of the batch on the CPU. The batch's lengths must outlive this.
  ModelObjective(const ModelCore<D, double>& model, const InputExtents& batch,
                 std::span<const void* const> addresses, Seed seed)
      : model_(model),
        batch_(batch),
        sizes_(model.graph(), batch),
        inputs_(addresses.size()),
        uploads_(addresses.size()) {
    invent_missing_statistics(model_);
    const auto& graph = model_.graph();
    std::vector<const void*> from(addresses.begin(), addresses.end());
    copy_inputs<Cpu, Cpu>(graph, sizes_, from, inputs_);
    for (const std::size_t output : graph.outputs) {
      // An output of integers has no gradient, so it gets no weights.
      const ValueType& type = graph.type_of(output);
      const Index size = type.type == graph.scalar ? batch.samples * type.size.at(sizes_) : 0;
      fill_normal(weights_.emplace_back(size), Seed{~seed.value++});
    }
  }

  ModelCore<D, double>& model() { return model_; }

  // Returns the elements of an input, which must hold doubles.
  std::span<double> input(std::size_t i) {
    return {inputs_[i].template as<double>(), inputs_[i].bytes() / sizeof(double)};
  }

  // Runs a forward pass in training mode, and then undoes its changes to the model. So every pass
  // sees the same dropout masks and the same running statistics.
  void forward(PassCore<D>& pass, const Plan& plan) {
    std::vector<const void*> addresses(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) addresses[i] = inputs_[i].data();
    copy_inputs<D, Cpu>(model_.graph(), sizes_, addresses, uploads_);
    model_.forward(pass, plan, batch_, addresses, /*check_errors=*/true);
    model_.revert(pass);
  }

  // Adds the objective's derivatives to the gradients of the parameters.
  void backward(PassCore<D>& pass) {
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      transfer<D, Cpu>(pass.executor.address(pass.plan->output_gradients[i]), weights_[i].data(),
                       weights_[i].span().size_bytes());
    }
    model_.backward(pass);
  }

  // Returns the objective for the current parameters and inputs.
  double measure() {
    PassCore<D> pass;
    forward(pass, model_.plans().training);
    double total = 0;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const std::vector<double> output =
          read(pass, pass.plan->outputs[i], weights_[i].span().size());
      total = std::inner_product(output.begin(), output.end(), weights_[i].begin(), total);
    }
    return total;
  }

  // Copies a buffer of a pass to the CPU. The result is zeros if the slot is `no_slot`.
  static std::vector<double> read(const PassCore<D>& pass, Slot slot, std::size_t size) {
    std::vector<double> values(size);
    if (slot != no_slot)
      transfer<Cpu, D>(values.data(), pass.executor.address(slot), size * sizeof(double));
    return values;
  }

 private:
  ModelCore<D, double> model_;
  InputExtents batch_;
  BatchSizes sizes_;
  std::vector<Storage<Cpu>> inputs_;
  // These are the copies of the inputs that the latest pass reads, on the model's device.
  std::vector<Storage<D>> uploads_;
  std::vector<Tensor<Shape<dynamic>, Cpu, double>> weights_;
};

// This is `check_gradients` without the types of the network and the batch. `inputs` are on the
// CPU, and `names` are what an error calls them.
template <concepts::Device D>
double check_model_gradients(const ModelCore<D, double>& original, const InputExtents& batch,
                             std::span<const void* const> inputs,
                             std::span<const std::string_view> names,
                             const GradientCheckOptions& options) {
  GradientChecker checker{options};
  ModelObjective<D> objective{original, batch, inputs, options.seed};
  ModelCore<D, double>& model = objective.model();

  // The gradients of three backward passes are summed, one without the inputs' gradients and two
  // with. That exposes a layer which overwrites a gradient that it should add to, or which writes
  // an input's gradient that nothing asked for.
  constexpr double passes = 3;
  model.zero_grad();
  PassCore<D> plain;
  PassCore<D> full;
  objective.forward(plain, model.plans().training);
  objective.forward(full, model.plans().input_gradients);
  for (PassCore<D>* pass : {&plain, &full, &full}) objective.backward(*pass);

  for (const TensorInfo& entry : model.entries()) {
    if (!entry.trained() || entry.frozen) continue;
    std::vector<double> gradient(to_size(entry.size()));
    model.state.read_gradient(entry, gradient.data());
    for (double& element : gradient) element /= passes;
    std::vector<double> values(gradient.size());
    model.state.read(entry, values.data());
    checker.check(entry.name, values, gradient, [&] {
      model.state.write(entry, values.data());
      return objective.measure();
    });
    model.state.write(entry, values.data());
  }

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (model.graph().inputs[i].type != dtype_of<double>) continue;
    const std::span<double> values = objective.input(i);
    // An input that no output depends on has no gradient buffer, and so gets zeros.
    const std::vector<double> gradient =
        ModelObjective<D>::read(full, full.plan->input_gradients[i], values.size());
    checker.check(names[i], values, gradient, [&] { return objective.measure(); });
  }
  return checker.largest_error();
}

}  // namespace detail

/// Checks the gradients of a model's parameters and of its inputs `x` against finite differences,
/// in training mode, and returns the largest difference. Throws at the first derivative that is
/// wrong, and names its tensor and element. The model's scalar type must be `double`.
template <concepts::Model M, concepts::Tensors X>
double check_gradients(const M& model, const X& x, const GradientCheckOptions& options = {}) {
  constexpr bool precise = std::same_as<typename M::Scalar, double>;
  static_assert(precise,
                "check_gradients needs a model of doubles: Model<Net, Input, Cpu, double>");
  if constexpr (precise) {
    if constexpr (detail::require_met(detail::check_input<M, X>())) {
      if (detail::count_samples(x) == 0) detail::fail("check_gradients needs a sample or more");
      const auto lengths = detail::lengths_of(detail::FieldsOf<typename M::Input, double>{}, x);
      const auto check = [&](const auto&... on_cpu) {
        const std::array<const void*, sizeof...(on_cpu)> inputs{on_cpu.data()...};
        return detail::check_model_gradients(detail::Access::core(model),
                                             {detail::count_samples(x), lengths}, inputs,
                                             detail::Parts<typename M::Input>::names, options);
      };
      return detail::unpack(x,
                            [&](const auto&... part) { return check(part.template to<Cpu>()...); });
    }
  }
  return 0;
}

/// Checks a layer or a network on its own, by making a model of it with random parameters and
/// running three random samples of shape `In`. Their dynamic extents, if any, are 5, 6 and so on.
template <concepts::Layer Net, concepts::Shape In, concepts::Device D = Cpu>
double check_gradients(const GradientCheckOptions& options = {}) {
  Model<Net, In, D, double> model{options.seed};
  // Noise is added because a parameter that starts at 0 or 1 would hide a missing term or factor.
  Tensor<Shape<dynamic>, D, double> noise(model.parameters().size());
  fill_normal(noise, Seed{options.seed.value + 1}, 0, 0.1);
  model.parameters() += noise;
  detail::ExtentsOf<detail::Batched<In>> extents = detail::Batched<In>::extents;
  extents[0] = 3;
  for (Index next = 5; Index & extent : extents) extent = extent == dynamic ? next++ : extent;
  Batch<In, Cpu, double> x(extents);
  fill_normal(x, options.seed);
  return check_gradients(model, x, options);
}

}  // namespace lamina::inline LAMINA_ISA
