// A PredictorCore is the part of a Predictor that does not depend on the network's type. It owns a
// copy of a model's weights on the CPU, a plan for one sample, and all the memory that the plan
// runs in. Since nothing else sees that copy, it can rewrite the weights for speed: it folds each
// batch norm into the layer before it, and lets each layer pack its weights for its kernel.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "lamina/model/model_core.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/plan/op_graph_writer.hpp"
#include "lamina/plan/planner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Folds the batch norm `norm` into `layer`, a Linear or a convolution with weights w and bias b.
// With s = weight / sqrt(running_var + eps), the weights become w * s and the bias becomes (b -
// running_mean) * s + bias. The new bias is stored in the batch norm's, which is where the plan
// reads it, because the layer may have no bias of its own.
template <concepts::Scalar T>
void fold_batch_norm(const OpNode& layer, const OpNode& norm, State<Cpu>& state) {
  const auto elements = [](Storage<Cpu>& array, const TensorSlice& slice) {
    return std::span<T>{array.as<T>() + slice.offset / sizeof(T), to_size(slice.size)};
  };
  const std::span<T> w = elements(state.parameters, layer.slices[0]);
  const std::span<T> b = elements(state.parameters, layer.slices[1]);
  const std::span<T> weight = elements(state.parameters, norm.slices[0]);
  const std::span<T> bias = elements(state.parameters, norm.slices[1]);
  const std::span<T> mean = elements(state.buffers, norm.slices[2]);
  const std::span<T> variance = elements(state.buffers, norm.slices[3]);
  const auto eps = static_cast<T>(norm.layer->traits.eps);

  for (std::size_t c = 0; c < weight.size(); ++c) {
    const T scale = weight[c] / std::sqrt(variance[c] + eps);
    // The weights are stored with the output channel innermost.
    for (std::size_t i = c; i < w.size(); i += weight.size()) w[i] *= scale;
    bias[c] += ((b.empty() ? T(0) : b[c]) - mean[c]) * scale;
  }
}

// Calls the `prepare` function of each layer that has one, which packs or transforms its weights
// into the form that is fastest for one sample. Returns the memory that holds all the results, and
// records each layer's offset into it in the plan.
inline Storage<Cpu> prepare_weights(Plan& plan, const State<Cpu>& state) {
  const Queue<Cpu> queue = Queue<Cpu>::serial();
  PassState pass = inference_state(state);
  pass.batch = 1;
  pass.queue = &queue;
  const auto prepares = [](const Operation& operation) {
    return operation.layer != nullptr && operation.layer->prepare != nullptr &&
           operation.rows == SymInt::batch();
  };
  std::size_t bytes = 0;
  for (Operation& operation : plan.forward) {
    if (!prepares(operation)) continue;
    operation.bindings.prepared = bytes;
    bytes += aligned(operation.layer->prepare({pass, operation.bindings}, nullptr));
  }
  // The memory is never empty, because a null address tells a layer that it is not in a Predictor.
  Storage<Cpu> prepared{bytes + alignment};
  for (const Operation& operation : plan.forward) {
    if (!prepares(operation)) continue;
    operation.layer->prepare({pass, operation.bindings},
                             prepared.data() + operation.bindings.prepared);
  }
  return prepared;
}

// Throws unless a network that was written again has the same tensors in the same places. A traced
// layer's `forward` may read a variable that has changed since.
LAMINA_LAZY void require_same_tensors(const std::vector<TensorInfo>& before,
                                      const std::vector<TensorInfo>& now) {
  bool same = before.size() == now.size();
  for (std::size_t i = 0; same && i < now.size(); ++i) {
    same = before[i].name == now[i].name && before[i].spec.shape == now[i].spec.shape &&
           before[i].spec.order == now[i].spec.order && before[i].spec.role == now[i].spec.role;
  }
  if (!same) fail("Predictor called forward again, and it used other parameters than the model's");
}

template <concepts::Device D>
Storage<Cpu> copy_to_cpu(const Storage<D>& storage) {
  Storage<Cpu> copy{storage.bytes()};
  transfer<Cpu, D>(copy.data(), storage.data(), storage.bytes());
  return copy;
}

// The constructors, assignments and destructor are defined outside the class, so that
// lamina::precompiled has them. What a prediction calls is inline.
template <ModelScalar T>
class PredictorCore {
 public:
  // Plans a model's network, and copies its tensors. `mode` is `frozen` or `streaming`. `source`
  // writes the network for the CPU, and for one time step if it is streamed.
  template <concepts::Device D>
  PredictorCore(GraphSource source, const ModelCore<D, T>& model, PlanMode mode);

  // A copy has memory of its own, and continues a stream from the same point as the original.
  PredictorCore(const PredictorCore& other);
  PredictorCore& operator=(const PredictorCore& other);
  PredictorCore(PredictorCore&& other) noexcept;
  PredictorCore& operator=(PredictorCore&& other) noexcept;
  ~PredictorCore();

  // Runs one sample, given the address of each input. Throws if an input is bad, such as a token
  // that is out of range, and then leaves the state of a stream as it was.
  void run(std::span<const void* const> inputs) {
    if (moved_from()) fail("the predictor was moved from");
    executor_.bind(plan_, inputs);
    std::byte* next = carried_.data();
    for (const Slot slot : plan_.carried) {
      executor_.bind(
          slot, std::exchange(next, next + aligned(to_size(plan_.buffers[slot].bytes.constant))));
    }
    const bool may_roll_back = plan_.device_errors != no_slot && !plan_.carried.empty();
    if (may_roll_back) backup_ = carried_;
    PassState pass = inference_state(state_, seed_, calls_);
    pass.prepared = prepared_.data();
    executor_.forward(plan_, pass);
    if (executor_.device_error() != nullptr) {
      const DeviceError device_error = *executor_.device_error();
      if (may_roll_back && device_error.kind != DeviceErrorKind::none) {
        carried_ = backup_;
      }
      check_device_error(device_error, SampleIds{});
    }
    ++calls_;
  }

  // Returns the address of one output of the last `run`.
  const void* output(std::size_t i) const { return executor_.address(plan_.outputs[i]); }

  // Zeroes the state of the recurrent layers, and starts the random numbers again.
  void reset() {
    calls_ = 0;
    carried_.zero();
  }

 private:
  bool moved_from() const { return plan_.inputs.empty(); }

  Plan plan_;
  // This holds a copy of the fixed buffers during a step that may have to be undone.
  Storage<Cpu> backup_;
  Storage<Cpu> carried_;
  State<Cpu> state_;
  Storage<Cpu> prepared_;
  Executor<Cpu> executor_;
  Seed seed_;
  // Random functions take this count of completed calls as the sample's position.
  Index calls_ = 0;
};

template <ModelScalar T>
template <concepts::Device D>
PredictorCore<T>::PredictorCore(GraphSource source, const ModelCore<D, T>& model, PlanMode mode)
    : seed_(model.seed) {
  const OpGraph& original = model.graph();
  const State<D>& state = model.state;
  state.pending_steps.synchronize();
  const bool reusable = std::same_as<D, Cpu> && mode == PlanMode::frozen;
  const OpGraph graph = reusable ? original : build_graph(source);
  require_same_tensors(original.directory.entries, graph.directory.entries);
  plan_ = make_plan(graph, mode);
  std::size_t carried = 0;
  for (const Slot slot : plan_.carried)
    carried += aligned(to_size(plan_.buffers[slot].bytes.constant));
  backup_ = carried_ = Storage<Cpu>::zeros(carried);
  state_.parameters = copy_to_cpu(state.parameters);
  state_.buffers = copy_to_cpu(state.buffers);
  if constexpr (concepts::Scalar<T>) {
    for (const Operation& operation : plan_.forward) {
      if (operation.folded_norm == no_value) continue;
      fold_batch_norm<T>(graph.nodes[operation.node], graph.producer_of(operation.folded_norm),
                         state_);
    }
  }
  prepared_ = prepare_weights(plan_, state_);
  executor_.prepare(plan_, 1, Queue<Cpu>::serial());
  reset();
}

template <ModelScalar T>
PredictorCore<T>::PredictorCore(const PredictorCore& other)
    : plan_(other.plan_),
      backup_(other.backup_),
      carried_(other.carried_),
      state_(other.state_),
      prepared_(other.prepared_),
      seed_(other.seed_),
      calls_(other.calls_) {
  if (moved_from()) return;
  executor_.prepare(plan_, 1, Queue<Cpu>::serial());
}

template <ModelScalar T>
PredictorCore<T>& PredictorCore<T>::operator=(const PredictorCore& other) {
  if (this != &other) *this = PredictorCore{other};
  return *this;
}

template <ModelScalar T>
PredictorCore<T>::PredictorCore(PredictorCore&& other) noexcept = default;

template <ModelScalar T>
PredictorCore<T>& PredictorCore<T>::operator=(PredictorCore&& other) noexcept {
  // A plan that is moved to itself would lose its operations.
  if (this == &other) return *this;
  plan_ = std::move(other.plan_);
  backup_ = std::move(other.backup_);
  carried_ = std::move(other.carried_);
  state_ = std::move(other.state_);
  prepared_ = std::move(other.prepared_);
  executor_ = std::move(other.executor_);
  seed_ = other.seed_;
  calls_ = other.calls_;
  return *this;
}

template <ModelScalar T>
PredictorCore<T>::~PredictorCore() = default;

}  // namespace lamina::inline LAMINA_ISA::detail
