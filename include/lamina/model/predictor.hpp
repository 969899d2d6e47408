#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/network/lowering/streaming.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/plan/planner.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// The number of elements that a range's type gives it, if any.
template <class Range>
constexpr Index length_of() {
  if constexpr (concepts::Tensor<Range>) {
    return std::remove_cvref_t<Range>::Shape::size;
  } else {
    constexpr std::size_t extent = decltype(std::span{std::declval<Range&>()})::extent;
    return extent == std::dynamic_extent ? dynamic : static_cast<Index>(extent);
  }
}

// Exactly `Size` elements of a span, an array, a vector or a tensor. The size is dynamic only after
// a mistake in the network.
template <concepts::ViewElement T, Index Size>
struct Exactly {
  template <class Range>
    requires std::constructible_from<std::span<T>, Range&>
  Exactly(Range&& elements)  // NOLINT(bugprone-forwarding-reference-overload): it is no range
      : data(first_of(elements)) {
    static_assert(length_of<Range>() == dynamic || length_of<Range>() == Size || Size == dynamic,
                  "Predictor needs as many elements as one sample of the model's input or output");
    if (std::ssize(elements) != Size) {
      fail("Predictor needs ", Size, " elements here, not ", std::ssize(elements));
    }
  }

  static T* first_of(std::span<T> elements) { return elements.data(); }

  T* data;
};

// With s = weight / sqrt(running_var + eps), the product's weights become w s, and its bias
// (b - running_mean) s + bias.
template <concepts::Scalar T>
void apply_fold(const OpNode& layer, const OpNode& norm, State<Cpu>& state) {
  const auto in = [](Storage<Cpu>& home, const TensorSlice& slice) {
    return std::span<T>{home.as<T>() + slice.offset / sizeof(T), to_size(slice.size)};
  };
  const std::span<T> w = in(state.parameters, layer.slices[0]);
  const std::span<T> b = in(state.parameters, layer.slices[1]);
  const std::span<T> weight = in(state.parameters, norm.slices[0]);
  const std::span<T> bias = in(state.parameters, norm.slices[1]);
  const std::span<T> mean = in(state.buffers, norm.slices[2]);
  const std::span<T> variance = in(state.buffers, norm.slices[3]);
  const auto eps = static_cast<T>(norm.layer->traits.eps);

  for (std::size_t c = 0; c < weight.size(); ++c) {
    const T scale = weight[c] / std::sqrt(variance[c] + eps);
    for (std::size_t i = c; i < w.size(); i += weight.size()) w[i] *= scale;
    bias[c] += ((b.empty() ? T(0) : b[c]) - mean[c]) * scale;
  }
}

// Lets each layer put its weights in the order that is fastest for one sample.
LAMINA_LAZY Storage<Cpu> prepare_layers(Plan& plan, const State<Cpu>& state) {
  const Queue<Cpu> queue = Queue<Cpu>::serial();
  PassState pass = inference_state(state);
  pass.batch = 1;
  pass.queue = &queue;
  std::size_t bytes = 0;
  for (Operation& operation : plan.forward) {
    if (operation.layer == nullptr || operation.layer->prepare == nullptr) continue;
    operation.bindings.prepared = bytes;
    bytes += aligned(operation.layer->prepare({pass, operation.bindings}, nullptr));
  }
  Storage<Cpu> prepared{bytes + alignment};  // never null
  for (const Operation& operation : plan.forward) {
    if (operation.layer == nullptr || operation.layer->prepare == nullptr) continue;
    operation.layer->prepare({pass, operation.bindings},
                             prepared.data() + operation.bindings.prepared);
  }
  return prepared;
}

template <concepts::Device D>
Storage<Cpu> on_host(const Storage<D>& storage) {
  Storage<Cpu> copy{storage.bytes()};
  transfer<Cpu, D>(copy.data(), storage.data(), storage.bytes());
  return copy;
}

template <ModelScalar T, class Inputs, Index... Outputs>
class FrozenModel;

template <ModelScalar T, Field... In, Index... Outputs>
class FrozenModel<T, List<In...>, Outputs...> {
 public:
  FrozenModel(const OpGraph& graph, const auto& state, PlanMode use)
      : plan_(make_plan(graph, use)),
        state_{.parameters = on_host(state.parameters),
               .gradients = {},
               .buffers = on_host(state.buffers)} {
    if constexpr (concepts::Scalar<T>) {
      for (const Operation& operation : plan_.forward) {
        if (operation.folded_norm == no_value) continue;
        apply_fold<T>(graph.nodes[operation.bindings.layer],
                      graph.producer_of(operation.folded_norm), state_);
      }
    }
    prepared_ = prepare_layers(plan_, state_);
    executor_.prepare(plan_, 1, Queue<Cpu>::serial());
    reset();
  }

  FrozenModel(const FrozenModel& other)
      : plan_(other.plan_), state_(other.state_), prepared_(other.prepared_) {
    if (moved_from()) return;
    executor_.prepare(plan_, 1, Queue<Cpu>::serial());
    for (const Slot slot : plan_.carried) {
      Memory<Cpu>::copy(executor_.address(slot), other.executor_.address(slot),
                        plan_.buffers[slot].bytes);
    }
  }
  FrozenModel& operator=(const FrozenModel& other) {
    if (this != &other) *this = FrozenModel{other};
    return *this;
  }
  FrozenModel(FrozenModel&&) noexcept = default;
  FrozenModel& operator=(FrozenModel&&) noexcept = default;
  ~FrozenModel() = default;

  void operator()(Exactly<const typename Typed<In, T>::Element, ShapeOf<In>::size>... inputs,
                  Exactly<T, Outputs>... outputs) {
    if (moved_from()) fail("the predictor was moved from");
    executor_.bind(plan_, std::array<const void*, sizeof...(In)>{inputs.data...});
    run();
    const Slot* slot = plan_.outputs.data();
    (Memory<Cpu>::copy(outputs.data, executor_.address(*slot++), sizeof(T) * to_size(Outputs)),
     ...);
  }

  void reset() {
    for (const Slot slot : plan_.carried) {
      Memory<Cpu>::zero(executor_.address(slot), plan_.buffers[slot].bytes);
    }
  }

 private:
  bool moved_from() const { return plan_.inputs.empty(); }

  // A step with a bad token leaves a stream as it was.
  void run() {
    const bool guarded = plan_.faults != no_slot && !plan_.carried.empty();
    if (guarded) Memory<Cpu>::copy(spare_.data(), fixed(), spare_.bytes());
    PassState pass = inference_state(state_);
    pass.prepared = prepared_.data();
    executor_.forward(plan_, pass);
    if (executor_.fault() == nullptr) return;
    const Fault fault = *executor_.fault();
    if (guarded && fault.kind != FaultKind::none)
      Memory<Cpu>::copy(fixed(), spare_.data(), spare_.bytes());
    check_fault(fault, SampleIds{});
  }

  // The buffers that are not a sample's, which the arena has first.
  void* fixed() const { return const_cast<void*>(executor_.memory()); }

  Plan plan_;
  Storage<Cpu> spare_{plan_.arena.fixed};
  State<Cpu> state_;
  Storage<Cpu> prepared_;
  Executor<Cpu> executor_;
};

template <ModelScalar T, Field... In, concepts::StaticShape... Out>
FrozenModel<T, List<In...>, Out::size...> frozen_model(Values<In...>, Values<Out...>, auto);
template <ModelScalar T, Field... In, class... Mistake, class... Out>
FrozenModel<T, List<In...>, (Out::size * dynamic)...> frozen_model(Values<In...>, Unmet<Mistake...>,
                                                                   List<Out...>);

// A model's network, bound to a whole sample or to one step of it.
template <concepts::Model M, bool Streamed>
struct Freezer {
  using Net = typename M::Network;
  using T = typename M::Scalar;

  static constexpr auto start() {
    using Whole = StartOf<typename M::Input, T>;
    if constexpr (!Streamed || is_refused<M>) {
      return Whole{};
    } else if constexpr (is_unmet<decltype(streaming_input<Net, Whole>())>) {
      holds(streaming_input<Net, Whole>());
      return Whole{};
    } else {
      return streaming_input<Net, Whole>();
    }
  }

  using Start = decltype(start());
  using Frozen = decltype(frozen_model<T>(Start{}, NetworkResult<Net, Start>{},
                                          FieldsIn<typename M::Output>{}));

  LAMINA_LAZY static Frozen freeze(const M& model) {
    Access::plans(model);  // throws if it was moved from
    Access::state(model).pending_steps.synchronize();
    OpGraph graph;
    if constexpr (!is_refused<M>)
      graph = OpGraphBuilder<Cpu, T>::template build_graph<Net, Start>();
    return {graph, Access::state(model), Streamed ? PlanMode::streaming : PlanMode::frozen};
  }
};

template <concepts::Model M, bool Streamed>
using FrozenFrom = typename Freezer<M, Streamed>::Frozen;

}  // namespace detail

/// Makes a `Predictor` take one step of a sequence in each call, and carry the state of its
/// recurrent layers to the next.
struct Streaming {};

/// A frozen copy of a model that predicts one sample at a time, as `predictor(input, output)`. A
/// call runs on the CPU, on the calling thread, and never allocates or locks. Give each thread its
/// own copy.
template <concepts::Model M, std::same_as<Streaming>... Mode>
class Predictor : private detail::FrozenFrom<M, (sizeof...(Mode) > 0)> {
  using Freezer = detail::Freezer<M, (sizeof...(Mode) > 0)>;
  using Frozen = typename Freezer::Frozen;

 public:
  /// Copies the model's parameters and buffers. Throws if it was moved from.
  explicit Predictor(const M& model, Mode... /*mode*/) : Frozen(Freezer::freeze(model)) {}

  /// Reads one sample from each input, and writes each output. Each may be a span, an array, a
  /// vector or a tensor. Throws if one has the wrong size, or if a token is out of range.
  using Frozen::operator();

  /// Forgets the steps that were streamed, so that the next call starts a new sequence.
  using Frozen::reset;
};

}  // namespace lamina::inline LAMINA_ISA
