#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "lamina/core/threads.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/model/pass.hpp"
#include "lamina/model/signature.hpp"
#include "lamina/model/summary.hpp"
#include "lamina/model/tabulate.hpp"

namespace lamina {

/// A network with its parameters, for samples of `In`. A copy is independent of the original. A
/// model that was moved from throws until another is assigned to it.
template <concepts::Layer Net, concepts::Input In, concepts::Device D = Cpu,
          concepts::Scalar T = float>
class Model {
  using Fields = detail::FieldsOf<In, T>;
  using Addresses = std::array<const void*, Fields::size>;
  using Conclusion = detail::Conclusion<detail::Outcome<Net, Fields>>;
  using Outputs = typename Conclusion::template Outputs<D, T>;

 public:
  using Input = In;
  using Output = typename Conclusion::Output;
  using Device = D;
  using Scalar = T;
  /// The activations of one training pass: `output()` and `input_gradient()`. It is move-only.
  using Pass = detail::Pass<D, T, Output, Fields>;

  /// The number of trained elements. Buffers do not count.
  static constexpr Index parameter_count = detail::count_parameters<Net, Fields>();

  /// Initialises the parameters as PyTorch does. The seed also decides dropout and shuffling.
  LAMINA_COLD explicit Model(Seed seed = {}) : seed_(seed) {
    if constexpr (Conclusion::valid) {
      program_ = std::make_shared<const detail::Program>(
          detail::Tabulator<D, T>::template tabulate<Net>(Fields{}));
      state_ = detail::State<D>::template initial<T>(program_->table.catalogue, seed);
    }
  }

  /// The `Batch<Output>` for a batch of inputs, in evaluation mode. Any number of threads may call
  /// this at once.
  template <concepts::Tensors X>
  Outputs predict(const X& x) const {
    Outputs y(detail::count_samples(x));
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      const detail::Plan& plan = program().inference;
      const Index chunk = samples_at_once(plan);
      detail::Frame<D> frame;
      for (Index first = 0; first < y.extent(0); first += chunk) {
        const auto rows = y.slice(first, (std::min)(first + chunk, y.extent(0)));
        frame.prepare(plan, rows.extent(0), detail::Queue<D>::current());
        frame.bind(plan, addresses_of(x, first));
        frame.forward(plan, detail::reading(state_));
        copy(frame.template batch_in<Output, const T>(plan.output), rows.data());
      }
    }
    return y;
  }

  /// Runs a batch in training mode, which draws dropout's masks and updates batch norm's
  /// statistics.
  template <concepts::Tensors X>
  Pass forward(const X& x, const ForwardOptions& options = {}) {
    Pass pass;
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      const Index batch = detail::count_samples(x);
      run_forward(pass, batch, options, keep(addresses_of(x), batch, pass));
    }
    return pass;
  }

  /// As `forward`, but reuses the memory of `pass` and borrows `x`, which must stay as it is until
  /// the pass has been used.
  template <concepts::Tensors X>
  void forward_into(Pass& pass, const X& x, const ForwardOptions& options = {}) {
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      run_forward(pass, detail::count_samples(x), options, addresses_of(x));
    }
  }

  /// Adds to the parameters' gradients, given the gradient of the pass's output. The parameters
  /// must not have changed since `forward`. Throws if the pass is empty or another model's, or if
  /// `gradient` has another number of samples.
  template <concepts::Tensor G>
  void backward(Pass& pass, const G& gradient) {
    constexpr bool fits = detail::ViewableAs<const G&, detail::Batched<Output>, D, const T>;
    static_assert(fits || !Conclusion::valid,
                  "backward needs a gradient that is a batch of the model's Output");
    if constexpr (fits) {
      const detail::Plan& plan = plan_of(pass);
      const auto home = pass.frame_.template batch_in<Output, T>(plan.output_gradient);
      if (gradient.size() != home.size()) {
        detail::fail("backward needs a gradient of shape ", home.extents(), ", not ",
                     gradient.extents());
      }
      copy(gradient, home.data());
      pass.frame_.backward(plan, training(pass));
      pass.has_gradients_ = true;
    }
  }

  /// Undoes what a pass, and any after it, did to batch norm's statistics and the random counter.
  /// Throws if the pass is empty or another model's.
  void revert(const Pass& pass) {
    plan_of(pass);
    restore(pass);
  }

  void zero_grad() { state_.gradients.zero(); }

  /// Every parameter in one array, in a private order and with zeros between the tensors.
  View<Shape<dynamic>, D, T> parameters() { return flat<T>(state_.parameters); }
  View<Shape<dynamic>, D, const T> parameters() const { return flat<const T>(state_.parameters); }

  /// The gradients, in the order of `parameters`.
  View<Shape<dynamic>, D, T> gradients() { return flat<T>(state_.gradients); }
  View<Shape<dynamic>, D, const T> gradients() const { return flat<const T>(state_.gradients); }

  Seed seed() const { return seed_; }

  /// A table of the layers, with their names, output shapes, parameters, and the floating-point
  /// operations of one sample's forward pass.
  std::string summary() const { return detail::summarise(program().table); }

 private:
  friend detail::Access;

  const detail::Program& program() const {
    if (program_ == nullptr) detail::fail("the model was moved from");
    return *program_;
  }

  const detail::Plan& plan_of(const Pass& pass) const {
    const detail::Plan& plan = pass.plan();
    if (pass.program_.get() != &program()) detail::fail("the pass is from another model");
    return plan;
  }

  // Prediction works through a long batch in parts, which bounds its memory.
  static Index samples_at_once(const detail::Plan& plan) {
    constexpr std::size_t budget = std::size_t{8} << 20U;
    const auto fitting = static_cast<Index>(budget / (plan.arena.per_sample + 1));
    return (std::max)(fitting, Index{4} * get_num_threads());
  }

  // Where each input's sample number `first` is.
  static Addresses addresses_of(const concepts::Tensors auto& x, Index first = 0) {
    return detail::unpack(
        x, [&](const auto&... each) { return Addresses{each.slice(first, first).data()...}; });
  }

  // Gives a pass its own copy of the inputs.
  Addresses keep(Addresses inputs, Index batch, Pass& pass) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t bytes = program().table.inputs[i].bytes() * detail::to_size(batch);
      pass.inputs_[i].reserve(bytes);
      detail::Memory<D>::copy(pass.inputs_[i].data(), inputs[i], bytes);
      inputs[i] = pass.inputs_[i].data();
    }
    return inputs;
  }

  void run_forward(Pass& pass, Index batch, const ForwardOptions& options,
                   const Addresses& inputs) {
    if (options.first_sample < 0) detail::fail("first_sample cannot be ", options.first_sample);
    const detail::Plan& plan =
        options.input_gradient ? program().input_gradients : program().training;
    pass.program_ = nullptr;  // so that it is empty if anything throws
    pass.frame_.prepare(plan, batch, detail::Queue<D>::current());
    pass.frame_.bind(plan, inputs);
    pass.plan_ = &plan;
    pass.buffers_before_ = state_.buffers;
    pass.number_ = passes_++;
    pass.first_sample_ = options.first_sample;
    pass.has_gradients_ = false;
    try {
      pass.frame_.forward(plan, training(pass));
    } catch (...) {
      restore(pass);
      throw;
    }
    pass.program_ = program_;
  }

  void restore(const Pass& pass) {
    state_.buffers = pass.buffers_before_;
    passes_ = pass.number_;
  }

  detail::PassState training(const Pass& pass) {
    return {.first_sample = pass.first_sample_,
            .seed = seed_,
            .number = pass.number_,
            .parameters = state_.parameters.data(),
            .gradients = state_.gradients.data(),
            .buffers = state_.buffers.data()};
  }

  static void copy(const concepts::Tensor auto& from, T* to) {
    detail::Memory<D>::copy(to, from.data(), sizeof(T) * detail::to_size(from.size()));
  }

  template <concepts::ViewElement E>
  static View<Shape<dynamic>, D, E> flat(auto& storage) {
    return {storage.template as<T>(), static_cast<Index>(storage.bytes() / sizeof(T))};
  }

  std::shared_ptr<const detail::Program> program_;
  detail::State<D> state_;
  Seed seed_;
  std::uint64_t passes_ = 0;  // the random counter
};

template <class Net, class In, class D, class T>
inline constexpr bool detail::is_refused<Model<Net, In, D, T>> =
    detail::is_unmet<detail::Outcome<Net, detail::FieldsOf<In, T>>>;

}  // namespace lamina
