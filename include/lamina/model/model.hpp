#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lamina/model/concept.hpp"
#include "lamina/model/data_names.hpp"
#include "lamina/model/pass.hpp"
#include "lamina/model/summary.hpp"
#include "lamina/network/lowering/lookup.hpp"
#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/plan/inference.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

struct Increment {
  LAMINA_HOST_DEVICE void operator()(std::int64_t& count) const { ++count; }
};

}  // namespace detail

/// The settings of `Model::freeze`.
struct FreezeOptions {
  /// Whether batch norms also keep their running statistics, and train with them.
  bool statistics = false;
};

/// A network with its parameters, for samples of `In`. The option is `Tf32` or `Bf16`. A model on a
/// GPU also takes batches that are on the CPU. A copy is independent of the original, and a model
/// that was moved from throws until another is assigned to it. `T` is `float`, `double`, or a
/// `Fixed` for a model that only predicts.
template <concepts::Layer Net, concepts::Input In, concepts::Device D = Cpu,
          detail::ModelScalar T = float, detail::PrecisionOption... Options>
class Model : public detail::bases::KeptNames {
  static_assert(sizeof...(Options) <= (std::same_as<T, float> ? 1 : 0),
                "Model takes one of Tf32 and Bf16 at most, and only with float");

  using Fields = detail::FieldsOf<In, T>;
  using Addresses = std::array<const void*, Fields::size>;
  using Start = detail::StartOf<In, T>;
  using NetworkOutputs =
      detail::NetworkOutputs<detail::OutcomeIn<Net, Start, D, T>, detail::declared_outputs<Net>()>;
  template <concepts::Tensors X, class From = NetworkOutputs>
  using OutputsFor = typename From::template Outputs<detail::HomeOf<X>, T>;
  template <detail::Name Path>
  using Part = detail::NetworkOutputs<decltype(detail::look_up<Net, Start, Path>())>;

 public:
  /// Its template arguments.
  using Network = Net;
  using Input = In;
  using Device = D;
  using Scalar = T;
  /// A shape, or a tuple of them if the network has several outputs.
  using Output = typename NetworkOutputs::Output;
  /// The activations of one training pass: `output()` and `input_gradient()`. It is move-only.
  using Pass = detail::Pass<D, T, typename NetworkOutputs::Shapes, Fields>;

  /// The number of trained elements. Buffers do not count, and a shared parameter counts once.
  static constexpr Index parameter_count = detail::count_parameters<Net, Start>().total;

  /// Initialises the parameters as PyTorch does. The seed also decides dropout and shuffling.
  explicit Model(Seed seed = {})
      : plans_(std::make_shared<const detail::PlanSet>(build_graph())),
        state_(detail::State<D>::template initial<T>(plans_->graph.directory, seed)),
        seed_(seed) {}

  /// The `Batch<Output>` for a batch of inputs, on the device that they are on, in evaluation mode.
  /// Several outputs come as a tuple. Any number of threads may call this at once. Throws if
  /// several inputs differ in their number of samples, or if a token or a length is out of range.
  template <concepts::Tensors X>
  OutputsFor<X> predict(const X& x) const {
    return predict_numbered(x, {});
  }

  /// The same for the output of one layer or composition, as in `predict<"layer1.0">(x)`. Only the
  /// layers before it run.
  template <detail::Name Path, concepts::Tensors X>
  OutputsFor<X, Part<Path>> predict(const X& x) const {
    const detail::OpGraph graph = detail::ending_at(plans().graph, Path.letters);
    return infer<Part<Path>>(graph, detail::make_plan(graph, detail::PlanMode::inference), x, {});
  }

  /// Runs a batch in training mode, which draws dropout's masks and updates batch norm's
  /// statistics. It throws as `predict` does, and then changes nothing.
  template <concepts::Tensors X>
  Pass forward(const X& x, const ForwardOptions& options = {}) {
    Pass pass;
    if constexpr (detail::check_trainable<T>() &&
                  detail::holds(detail::input_verdict<Model, X>())) {
      state_.pending_steps.synchronize();
      const Index batch = detail::count_samples(x);
      Addresses inputs = addresses_of(x);
      detail::copy_inputs<D, detail::HomeOf<X>>(plans().graph, batch, inputs, pass.inputs_);
      run_forward(pass, options.input_gradient ? plans().input_gradients : plans().training, batch,
                  inputs, /*checked=*/true);
    }
    return pass;
  }

  /// Adds to the parameters' gradients, given the gradient of the pass's output, or a tuple for
  /// several. Throws if the pass is empty, another model's, or older than an update or a load, or
  /// if `gradient` has another number of samples.
  template <concepts::Tensors G>
  void backward(Pass& pass, const G& gradient) {
    constexpr bool fits =
        detail::reaches<G, D> &&
        std::same_as<detail::SamplesOf<G>, detail::TypedList<typename NetworkOutputs::Shapes, T>>;
    static_assert(fits || !NetworkOutputs::valid,
                  "backward needs a gradient that is a batch of the model's Output");
    if constexpr (fits) {
      const detail::Plan& plan = pass.plan();
      if (pass.plans_->graph.lineage != plans().graph.lineage ||
          pass.owner_ != state_.buffers.data()) {
        detail::fail("the pass is from another model");
      }
      if (pass.version_ != state_.version) detail::fail("the parameters changed after the pass");
      detail::for_each_pair(gradient, pass.template batches_in<T>(plan.output_gradients),
                            [](const auto& from, const auto& to) { copy_gradient(from, to); });
      pass.executor_.backward(plan, training(pass));
      pass.has_gradients_ = true;
    }
  }

  /// Sets the gradients of all parameters to zero.
  void zero_grad() { detail::fill_with_zeros(queue(), gradients().size(), gradients().data()); }

  /// Stops training the parameters whose names match, and skips the work on their gradients. A
  /// pattern matches a name and all the names below it, and `*` stands for any text. Throws if it
  /// matches none.
  void freeze(std::string_view pattern = "*", const FreezeOptions& options = {}) {
    revise(detail::with_frozen(plans().graph, pattern, true, options.statistics));
  }

  /// Undoes `freeze` for the names that match. Throws if there are none.
  void unfreeze(std::string_view pattern = "*") {
    revise(detail::with_frozen(plans().graph, pattern, false, true));
  }

  /// Sets the dropout rate of the layers whose names match. Throws if none of them has one, or if
  /// the rate is not from 0 to 1.
  void set_dropout(std::string_view pattern, double rate) {
    revise(detail::with_dropout(plans().graph, pattern, rate));
  }

  /// Every parameter in one array, in a private order and with zeros between the tensors. It is a
  /// view, or a copy if the model is a temporary.
  View<Shape<dynamic>, D, T> parameters() & { return flat<T>(state_.parameters); }
  View<Shape<dynamic>, D, const T> parameters() const& { return flat<const T>(state_.parameters); }
  Tensor<Shape<dynamic>, D, T> parameters() const&& { return parameters(); }

  /// The gradients, in the order of `parameters`.
  View<Shape<dynamic>, D, T> gradients() & { return flat<T>(state_.gradients); }
  View<Shape<dynamic>, D, const T> gradients() const& { return flat<const T>(state_.gradients); }
  Tensor<Shape<dynamic>, D, T> gradients() const&& { return gradients(); }

  /// The seed that it was made with, or under MPI the first rank's.
  Seed seed() const { return seed_; }

  /// A table of the layers, with their names, output shapes, parameters, and the floating-point
  /// operations of one sample's forward pass.
  std::string summary() const { return detail::summarise(plans().graph); }

 private:
  friend detail::Access;

  static detail::OpGraph build_graph() {
    if constexpr (NetworkOutputs::valid) {
      return detail::OpGraphBuilder<D, T>::template build_graph<Net, Start>();
    } else {
      return {};
    }
  }

  static detail::Queue<D> queue() {
    return detail::Queue<D>::current(detail::precision_of<Options...>());
  }

  const detail::PlanSet& plans() const {
    if (plans_ == nullptr) detail::fail("the model was moved from");
    return *plans_;
  }

  void revise(detail::OpGraph graph) {
    state_.pending_steps.synchronize();
    plans_ = std::make_shared<const detail::PlanSet>(std::move(graph));
  }

  static Addresses addresses_of(const concepts::Tensors auto& x) {
    return detail::unpack(x, [](const auto&... each) { return Addresses{each.data()...}; });
  }

  // `numbers` are what an error calls the samples.
  template <concepts::Tensors X>
  OutputsFor<X> predict_numbered(const X& x, std::span<const Index> numbers) const {
    return infer<NetworkOutputs>(plans().graph, plans().inference, x, numbers);
  }

  template <class From, concepts::Tensors X>
  OutputsFor<X, From> infer(const detail::OpGraph& graph, const detail::Plan& plan, const X& x,
                            std::span<const Index> numbers) const {
    const Index samples = detail::count_samples(x);
    auto y = From::template batches<detail::HomeOf<X>, T>(samples);
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      const auto outputs = detail::unpack(
          y, [](auto&... each) { return std::array<void*, sizeof...(each)>{each.data()...}; });
      detail::infer<detail::HomeOf<X>>(
          graph, plan, state_, queue(),
          {.samples = samples, .inputs = addresses_of(x), .outputs = outputs, .numbers = numbers});
    }
    return y;
  }

  void forward_into(Pass& pass, const concepts::Tensors auto& x,
                    const detail::ShardContext& shard) {
    pass.shard_ = shard;
    run_forward(pass, plans().training, detail::count_samples(x), addresses_of(x),
                /*checked=*/false);
  }

  void run_forward(Pass& pass, const detail::Plan& plan, Index batch, const Addresses& inputs,
                   bool checked) {
    pass.plans_ = nullptr;  // so that it is empty if anything throws
    pass.executor_.prepare(plan, batch, queue());
    pass.executor_.bind(plan, inputs);
    pass.plan_ = &plan;
    pass.owner_ = state_.buffers.data();
    pass.version_ = state_.version;
    pass.has_gradients_ = false;
    pass.buffers_before_ = state_.buffers;
    try {
      detail::for_each(queue(), 1, detail::Increment{}, state_.buffers.template as<std::int64_t>());
      pass.executor_.forward(plan, training(pass));
      if (checked) pass.executor_.check(detail::SampleIds{});
    } catch (...) {
      detail::Access::revert(*this, pass);
      throw;
    }
    pass.plans_ = plans_;
  }

  detail::PassState training(const Pass& pass) {
    return {.random = {.seed = seed_,
                       .pass = pass.buffers_before_.template as<std::int64_t>(),
                       .first_sample = pass.shard_.first_sample},
            .parameters = state_.parameters.data(),
            .gradients = state_.gradients.data(),
            .buffers = state_.buffers.data(),
            .all_reduce = pass.shard_.all_reduce,
            .observer = pass.shard_.observer};
  }

  template <concepts::Tensor From, concepts::Tensor To>
  static void copy_gradient(const From& from, const To& to) {
    if (from.size() != to.size()) {
      detail::fail("backward needs a gradient of shape ", to.extents(), ", not ", from.extents());
    }
    detail::transfer<typename To::Device, typename From::Device>(
        to.data(), from.data(), sizeof(T) * detail::to_size(from.size()));
  }

  template <concepts::ViewElement E>
  static View<Shape<dynamic>, D, E> flat(auto& storage) {
    return {storage.template as<T>(), static_cast<Index>(storage.bytes() / sizeof(T))};
  }

  std::shared_ptr<const detail::PlanSet> plans_;
  detail::State<D> state_;
  Seed seed_;
};

template <class Net, class In, class D, class T, class... Options>
inline constexpr bool detail::is_refused<Model<Net, In, D, T, Options...>> =
    detail::is_unmet<detail::OutcomeIn<Net, detail::StartOf<In, T>, D, T>>;

}  // namespace lamina::inline LAMINA_ISA
