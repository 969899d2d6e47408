// Runs the function of a `FunctionLoss`, once its types have been erased.
//
// The function's graph (loss_graph.hpp) is planned and run as a network is, and the gradients of
// its inputs are the gradients of the loss. So the loss is no part of the model's plans.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lamina/losses/element_sums.hpp"
#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/train/step/batch_shapes.hpp"
#include "lamina/train/step/bound_losses.hpp"
#include "lamina/train/step/loss_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Plans a model again without the gradients of some outputs. Throws if that leaves none.
LAMINA_LAZY std::shared_ptr<const PlanSet> plans_ignoring(const OpGraph& original,
                                                          std::uint64_t outputs) {
  OpGraph graph = original;
  graph.ignored_outputs |= outputs;
  if (to_size(std::popcount(graph.ignored_outputs)) == graph.outputs.size()) {
    fail("the loss has no gradient with respect to any of the model's outputs, so it cannot train");
  }
  return make_plan_set(std::move(graph));
}

// This kernel adds up a traced loss, and writes the sum's gradient.
template <concepts::Scalar T>
struct LossElementAndGradient {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V loss) const {
    gradient = V(T{1});
    return loss;
  }
};

// Holds the plans of one loss function for one type of targets, and the memory that they run in.
template <concepts::Device D, concepts::Scalar T>
class TracedLoss {
 public:
  // Traces and plans the function. Throws if it has parameters, or if a function in it throws.
  explicit TracedLoss(const LossFunction& loss);
  TracedLoss(const TracedLoss&) = delete;
  TracedLoss& operator=(const TracedLoss&) = delete;
  ~TracedLoss() = default;

  const BoundLosses& bound() const { return bound_; }
  const OpGraph& graph() const { return graph_; }
  const LossPadding& padding() const { return masking_.padding; }

 private:
  static OpGraph graph_of(const LossFunction& loss, MaskedResult& masking) {
    return build_graph_with([&](OpGraphWriter& writer) {
      writer.start(dtype_of<T>, InsertedOps<D, T>::transpose, {});
      writer.allow_branches(InsertedOps<D, T>::add);
      trace::write_loss(writer, loss, trace::TraceKernels<D, T>::backend, masking);
    });
  }

  static void score(void* self, const LossOperands& operands, LossTotals& totals) {
    totals.add(operands.position, static_cast<TracedLoss*>(self)->compute(operands));
  }

  static const DeviceError* enqueue(void* self, const LossOperands& operands, Score* result) {
    auto& loss = *static_cast<TracedLoss*>(self);
    loss.train(operands, result);
    return loss.executor_.device_error();
  }

  static const void* memory(const void* self) {
    return static_cast<const TracedLoss*>(self)->executor_.memory();
  }

  static void reserve(void* self, const LossOperands& operands) {
    auto& loss = *static_cast<TracedLoss*>(self);
    loss.prepare(loss.plans_->input_gradients, operands);
  }

  LossSum compute(const LossOperands& operands) {
    if (operands.use == LossUse::weight) {
      const Index count =
          shapes_.layout_of(graph_, graph_.outputs, extents_of(operands))[0].row_size;
      return LossSum{
          .weight = unpadded(operands, static_cast<double>(count * operands.predictions[0].rows))};
    }
    const LossSum total =
        operands.use == LossUse::training ? train_now(operands) : evaluate(operands);
    executor_.check(SampleIds{operands.indices});
    return total;
  }

  LossSum train_now(const LossOperands& operands) {
    const auto sum =
        Queue<D>::template fetch<Score>([&](Score* result) { train(operands, result); });
    return LossSum{.sum = sum.loss, .weight = sum.weight};
  }

  // Queues both passes, and leaves the sum of the losses in `*result`.
  void train(const LossOperands& operands, Score* result) {
    const Plan& plan = plans_->input_gradients;
    prepare(plan, operands);
    // The plan writes its gradients straight to the caller's memory. If several arguments have the
    // same gradient, the others get copies.
    for (std::size_t i = 0; i < operands.gradients.size(); ++i) {
      const Slot slot = plan.input_gradients[i];
      const ArenaBuffer& buffer = plan.buffers[slot];
      if (buffer.footprint(executor_.sizes()) == aligned(operands.gradients[i].bytes())) {
        executor_.bind(slot, operands.gradients[i].data);
      }
    }
    const PassState pass = forward(plan, operands);
    Summation<D>::sum_of(Queue<D>::current(), count_of(graph_.outputs[0]),
                         LossElementAndGradient<T>{}, result,
                         static_cast<T*>(executor_.address(plan.output_gradients[0])),
                         static_cast<const T*>(executor_.address(plan.outputs[0])));
    if (const RawTensor mask = mask_of(operands); mask.data != nullptr) {
      Summation<D>::template sum_of<AsUnpaddedShare>(Queue<D>::current(), mask.rows * mask.row_size,
                                                     ElementItself{}, result, mask.as<const T>());
    }
    executor_.backward(plan, pass);
    for (std::size_t i = 0; i < operands.gradients.size(); ++i) {
      const RawTensor& to = operands.gradients[i];
      if (plan.input_gradients[i] != no_slot) {
        const void* const from = executor_.address(plan.input_gradients[i]);
        if (from != to.data) Memory<D>::copy(to.data, from, to.bytes());
      } else if (bound_.has_gradient(i)) {
        Memory<D>::zero(to.data, to.bytes());
      }
    }
  }

  // Returns the loss in evaluation mode, and a classifier's counts.
  LossSum evaluate(const LossOperands& operands) {
    const Plan& plan = plans_->inference;
    prepare(plan, operands);
    forward(plan, operands);
    std::array<Score, 3> sums{};
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      sums[i] = add_up(executor_.address(plan.outputs[i]), count_of(graph_.inference_outputs[i]));
    }
    return LossSum{sums[0].loss, unpadded(operands, sums[0].weight), sums[1].loss, sums[2].loss};
  }

  static Score add_up(const void* elements, Index count) {
    return Queue<D>::template fetch<Score>([&](Score* result) {
      Summation<D>::sum_of(Queue<D>::current(), count, ElementItself{}, result,
                           static_cast<const T*>(elements));
    });
  }

  // Returns the operands' rows of the mask that the losses are multiplied by. Its data is null if
  // there is none.
  RawTensor mask_of(const LossOperands& operands) const {
    if (masking_.target == no_value) return {};
    RawTensor mask = operands.targets[masking_.target + operands.targets[masking_.target].mask];
    mask.data = mask.row(operands.first_target);
    mask.rows = operands.predictions[0].rows;
    return mask;
  }

  // Returns how many of the `count` losses are not at the padding.
  double unpadded(const LossOperands& operands, double count) const {
    const RawTensor mask = mask_of(operands);
    if (mask.data == nullptr) return count;
    const Score ones = add_up(mask.data, mask.rows * mask.row_size);
    return count * ones.loss / ones.weight;
  }

  // Collects the function's arguments in `arguments_`, and returns their extents.
  InputExtents extents_of(const LossOperands& operands) {
    const std::size_t predictions = operands.predictions.size();
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      arguments_[i] = i < predictions ? operands.predictions[i] : operands.targets[i - predictions];
    }
    return shapes_.extents_of(graph_, arguments_, operands.predictions[0].rows);
  }

  // Throws, with the shapes of the arguments, if they do not suit the function.
  void prepare(const Plan& plan, const LossOperands& operands) {
    const InputExtents extents = extents_of(operands);
    try {
      executor_.prepare(plan, extents, Queue<D>::current());
    } catch (const Error& error) {
      if (graph_.symbols == nullptr) throw;
      std::string shapes;
      for (const RawTensor& argument : arguments_) {
        append(shapes, text(shapes.empty() ? "" : " and ", argument.shape()));
      }
      fail("the FunctionLoss cannot take samples of ", shapes, ": ", error.what());
    }
  }

  // Runs a prepared plan forward, and returns the state that its backward pass needs.
  PassState forward(const Plan& plan, const LossOperands& operands) {
    std::size_t next_mask = arguments_.size();
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (i < operands.predictions.size()) {
        inputs_[i] = arguments_[i].data;
        continue;
      }
      inputs_[i] = arguments_[i].row(operands.first_target);
      if (arguments_[i].mask == 0) continue;
      const std::size_t mask = i - operands.predictions.size() + arguments_[i].mask;
      inputs_[next_mask++] = operands.targets[mask].row(operands.first_target);
    }
    // Every graph numbers its random streams from the same start, so each loss has its own seed.
    PassState pass{.random = operands.random};
    pass.random.seed.value ^= 0x9E3779B97F4A7C15U * (operands.position + 1);
    executor_.bind(plan, inputs_);
    executor_.forward(plan, pass);
    return pass;
  }

  // Returns the number of elements that a value has in the batch that was prepared.
  Index count_of(std::size_t value) const {
    return executor_.sizes().batch * graph_.type_of(value).size.at(executor_.sizes());
  }

  MaskedResult masking_;
  std::shared_ptr<const PlanSet> plans_;
  const OpGraph& graph_ = plans_->graph;
  Executor<D> executor_;
  BatchShapes shapes_;
  std::vector<RawTensor> arguments_;
  // These are the addresses of the arguments, and then of their masks.
  std::vector<void*> inputs_;
  BoundLosses bound_;
};

template <concepts::Device D, concepts::Scalar T>
TracedLoss<D, T>::TracedLoss(const LossFunction& loss)
    : plans_(make_plan_set(graph_of(loss, masking_))),
      arguments_(vector_of<RawTensor>(loss.inputs.size())),
      inputs_(vector_of<void*>(graph_.inputs.size())),
      bound_{.self = this, .score = &score, .replan = &plans_ignoring<>} {
  const Plan& training = plans_->input_gradients;
  bound_.per_sample = training.mixes_samples.empty() && plans_->inference.mixes_samples.empty();
  for (std::size_t i = 0; i < loss.predictions && i < 64; ++i) {
    if (training.input_gradients[i] == no_slot) bound_.ignored_outputs |= std::uint64_t{1} << i;
  }
  if constexpr (Asynchronous<D>) {
    // A user's layer may allocate or wait, which the capture of a CUDA graph does not allow.
    for (const OpNode& node : graph_.nodes) {
      if (!node.layer->built_in) return;
    }
    bound_.enqueue = &enqueue;
    bound_.memory = &memory;
    bound_.reserve = &reserve;
  }
}

// Holds a function's trace for each type of targets that it has been given.
template <concepts::Device D, concepts::Scalar T>
class LossTraces {
 public:
  // Traces the function, unless that has been done for the same array of `inputs`, with or
  // without masks.
  const TracedLoss<D, T>& find(const LossFunction& loss);

 private:
  struct Trace {
    const ValueType* inputs;
    bool masked;
    TracedLoss<D, T> loss;

    explicit Trace(const LossFunction& function)
        : inputs(function.inputs.data()), masked(function.masked), loss(function) {}
  };

  std::forward_list<Trace> traces_;
};

// This is defined outside its class, so that lamina::precompiled can supply it.
template <concepts::Device D, concepts::Scalar T>
const TracedLoss<D, T>& LossTraces<D, T>::find(const LossFunction& loss) {
  for (const Trace& trace : traces_) {
    if (trace.inputs == loss.inputs.data() && trace.masked == loss.masked) return trace.loss;
  }
  return traces_.emplace_front(loss).loss;
}

}  // namespace lamina::inline LAMINA_ISA::detail
