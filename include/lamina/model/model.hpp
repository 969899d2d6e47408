#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "lamina/model/concept.hpp"
#include "lamina/model/pass.hpp"
#include "lamina/model/signature.hpp"
#include "lamina/model/summary.hpp"
#include "lamina/model/tabulate.hpp"

namespace lamina {
namespace detail {

struct Increment {
  LAMINA_HOST_DEVICE void operator()(std::int64_t& count) const { ++count; }
};

}  // namespace detail

/// A network with its parameters, for samples of `In`. The option is `Tf32` or `Bf16`. A model on a
/// GPU also takes batches that are on the CPU. A copy is independent of the original, and a model
/// that was moved from throws until another is assigned to it.
template <concepts::Layer Net, concepts::Input In, concepts::Device D = Cpu,
          concepts::Scalar T = float, detail::PrecisionOption... Options>
class Model {
  static_assert(sizeof...(Options) <= (std::same_as<T, float> ? 1 : 0),
                "Model takes one of Tf32 and Bf16 at most, and only with float");

  using Fields = detail::FieldsOf<In, T>;
  using Addresses = std::array<const void*, Fields::size>;
  using Copies = std::array<detail::Storage<D>, Fields::size>;
  using Conclusion = detail::Conclusion<detail::Outcome<Net, Fields>>;
  template <concepts::Tensors X>
  using OutputsFor = typename Conclusion::template Outputs<detail::HomeOf<X>, T>;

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
  LAMINA_COLD explicit Model(Seed seed = {})
      : program_(std::make_shared<const detail::Program>(tabulate<D>())),
        state_(detail::State<D>::template initial<T>(program_->table.catalogue, seed)),
        seed_(seed) {}

  /// The `Batch<Output>` for a batch of inputs, on the device that they are on, in evaluation mode.
  /// Any number of threads may call this at once.
  template <concepts::Tensors X>
  OutputsFor<X> predict(const X& x) const {
    OutputsFor<X> y(detail::count_samples(x));
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      using Home = detail::HomeOf<X>;
      state_.backlog.settle();
      const detail::Plan& plan = program().inference;
      // Working through a long batch in parts bounds the memory.
      const Index chunk = detail::Queue<D>::samples_at_once(plan.arena.per_sample);
      detail::Frame<D> frame;
      Copies uploads;
      for (Index first = 0; first < y.extent(0); first += chunk) {
        const auto rows = y.slice(first, (std::min)(first + chunk, y.extent(0)));
        Addresses inputs = addresses_of(x, first);
        if (!std::same_as<Home, D>) inputs = copy_inputs<Home>(inputs, rows.extent(0), uploads);
        frame.prepare(plan, rows.extent(0), queue());
        frame.bind(plan, inputs);
        frame.forward(plan, detail::reading(state_));
        copy(frame.template batch_in<Output, const T>(plan.output), rows);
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
      state_.backlog.settle();
      const Index batch = detail::count_samples(x);
      run_forward(pass, options.input_gradient ? program().input_gradients : program().training,
                  batch, copy_inputs<detail::HomeOf<X>>(addresses_of(x), batch, pass.inputs_));
    }
    return pass;
  }

  /// Adds to the parameters' gradients, given the gradient of the pass's output. Throws if the pass
  /// is empty, another model's, or older than an update or a load, or if `gradient` has another
  /// number of samples.
  template <concepts::Tensor G>
  void backward(Pass& pass, const G& gradient) {
    constexpr bool fits =
        detail::reaches<G, D> &&
        detail::ViewableAs<const G&, detail::Batched<Output>, typename G::Device, const T>;
    static_assert(fits || !Conclusion::valid,
                  "backward needs a gradient that is a batch of the model's Output");
    if constexpr (fits) {
      const detail::Plan& plan = pass.plan();
      if (pass.program_.get() != &program() || pass.owner_ != state_.buffers.data()) {
        detail::fail("the pass is from another model");
      }
      if (pass.version_ != state_.version) detail::fail("the parameters changed after the pass");
      const auto home = pass.frame_.template batch_in<Output, T>(plan.output_gradient);
      if (gradient.size() != home.size()) {
        detail::fail("backward needs a gradient of shape ", home.extents(), ", not ",
                     gradient.extents());
      }
      copy(gradient, home);
      pass.frame_.backward(plan, training(pass));
      pass.has_gradients_ = true;
    }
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

  template <concepts::Device On>
  LAMINA_COLD static detail::Table tabulate() {
    if constexpr (Conclusion::valid) {
      return detail::Tabulator<On, T>::template tabulate<Net>(Fields{});
    } else {
      return {};
    }
  }

  static detail::Queue<D> queue() {
    return detail::Queue<D>::current(detail::precision_of<Options...>());
  }

  const detail::Program& program() const {
    if (program_ == nullptr) detail::fail("the model was moved from");
    return *program_;
  }

  // Where each input's sample number `first` is.
  static Addresses addresses_of(const concepts::Tensors auto& x, Index first = 0) {
    return detail::unpack(
        x, [&](const auto&... each) { return Addresses{each.slice(first, first).data()...}; });
  }

  template <concepts::Device From>
  Addresses copy_inputs(Addresses inputs, Index batch, Copies& copies) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t bytes = program().table.inputs[i].bytes() * detail::to_size(batch);
      copies[i].reserve(bytes);
      detail::transfer<D, From>(copies[i].data(), inputs[i], bytes);
      inputs[i] = copies[i].data();
    }
    return inputs;
  }

  void forward_into(Pass& pass, const concepts::Tensors auto& x, Index first_sample) {
    pass.first_sample_ = first_sample;
    run_forward(pass, program().training, detail::count_samples(x), addresses_of(x));
  }

  void run_forward(Pass& pass, const detail::Plan& plan, Index batch, const Addresses& inputs) {
    pass.program_ = nullptr;  // so that it is empty if anything throws
    pass.frame_.prepare(plan, batch, queue());
    pass.frame_.bind(plan, inputs);
    pass.plan_ = &plan;
    pass.owner_ = state_.buffers.data();
    pass.version_ = state_.version;
    pass.has_gradients_ = false;
    pass.buffers_before_ = state_.buffers;
    try {
      detail::for_each(queue(), 1, detail::Increment{}, state_.buffers.template as<std::int64_t>());
      pass.frame_.forward(plan, training(pass));
    } catch (...) {
      detail::Access::revert(*this, pass);
      throw;
    }
    pass.program_ = program_;
  }

  detail::PassState training(const Pass& pass) {
    return {.random = {.seed = seed_,
                       .pass = pass.buffers_before_.template as<std::int64_t>(),
                       .first_sample = pass.first_sample_},
            .parameters = state_.parameters.data(),
            .gradients = state_.gradients.data(),
            .buffers = state_.buffers.data()};
  }

  template <concepts::Tensor From, concepts::Tensor To>
  static void copy(const From& from, const To& to) {
    detail::transfer<typename To::Device, typename From::Device>(
        to.data(), from.data(), sizeof(T) * detail::to_size(from.size()));
  }

  template <concepts::ViewElement E>
  static View<Shape<dynamic>, D, E> flat(auto& storage) {
    return {storage.template as<T>(), static_cast<Index>(storage.bytes() / sizeof(T))};
  }

  std::shared_ptr<const detail::Program> program_;
  detail::State<D> state_;
  Seed seed_;
};

template <class Net, class In, class D, class T, class... Options>
inline constexpr bool detail::is_refused<Model<Net, In, D, T, Options...>> =
    detail::is_unmet<detail::Outcome<Net, detail::FieldsOf<In, T>>>;

}  // namespace lamina
