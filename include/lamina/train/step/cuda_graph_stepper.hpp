// Runs a training step as one CUDA graph, which is replayed with no allocation and no wait.
//
// A graph freezes the arguments of its kernels. So whatever changes from step to step is kept at a
// fixed address on the device: the batch, the count of passes, and the bytes of the optimiser's
// rule. The host still builds that rule for each step, so schedules and users' optimisers need
// nothing special. One kernel before the graph puts the batch and the rule in place.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lamina/train/step/cuda_graph_cache.hpp"
#include "lamina/train/step/device_update.hpp"
#include "lamina/train/step/whole_batch_stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A trainer uses this stepper on a GPU, for a single process with a single built-in loss or
// `FunctionLoss`. Any other loss returns its sum to the host, so it cannot be captured. Steps that
// cannot be captured for other reasons go to the base class. `DistributedGraphStepper` extends this
// to several ranks.
template <concepts::Device D, concepts::Scalar T>
class CudaGraphStepper : public WholeBatchStepper<D, T> {
  using Base = WholeBatchStepper<D, T>;
  using Time = Timeline<D>;

 public:
  using Base::Base;

  bool is_asynchronous() const override { return true; }

  void synchronize() override {
    const typename Time::Lock lock;
    Base::synchronize();
    optimizer_.discount_updates(queue_->take_skipped_updates());
  }

  StepFuture train(const StepInput& input) override {
    const typename Time::Lock lock;
    optimizer_.discount_updates(queue_->take_skipped_updates());
    this->choose_plans(input.losses);
    if (std::exchange(awaits_outcome_, false) || needs_exact_count()) wait_and_recount();
    if (!can_capture(input)) {
      wait_and_recount();
      return train_without_graph(input);
    }
    model().state.pending_steps.attach(queue_);
    StepRules& rules = queue_->open();
    const std::size_t rule_bytes = stage_rules(rules);
    try {
      start(input.batch, rules, rule_bytes);
      graphs_.run([&]() -> const GraphKey& { return current_key(input.losses); },
                  [&] { reserve(input.losses); },
                  [&] { enqueue(input.losses, ShardContext{}, [](auto... /*results*/) {}); },
                  [](const auto& decide) { return decide(); });
    } catch (...) {
      // A buffer that failed to grow is gone, and could come back smaller at the same address.
      graphs_.clear();
      throw;
    }
    optimizer_.count_update();
    return StepFuture{queue_, queue_->close(optimizer_.updates(), input.shard.indices)};
  }

 protected:
  using Base::model;
  using Base::optimizer_;
  using Base::pass_;

  // Calls `stage_rule` for the trainer's type of optimiser.
  virtual RuleDependencies stage(const GroupOptimizer<D, T>& optimizer,
                                 const UpdateOperands<T>& operands,
                                 RuleDestination<D, T>* to) const = 0;

  // Holds all that a graph depends on. A graph whose memory has moved is never matched again. The
  // places of the buffers within that memory may change, since a graph keeps none between steps.
  struct GraphKey {
    Index samples = 0;
    // These are the extents of a sample's inputs, targets and masks.
    std::vector<Index> extents{};
    std::uint64_t seed = 0;
    std::shared_ptr<const PlanSet> plans{};
    // One of these two differs for each type of targets, such as labels and probabilities.
    decltype(BoundLosses::enqueue) enqueue_loss = nullptr;
    const void* loss = nullptr;
    UpdateLaunches<D, T> update{};
    std::array<const void*, 7> memory{};
    // Only a rank of a distributed step sets these.
    Index first_sample = 0;
    const void* link_memory = nullptr;

    bool operator==(const GraphKey&) const = default;
  };

  StepFuture train_without_graph(const StepInput& input) { return Base::train(input); }

  bool can_capture(const StepInput& input) {
    return !input.error && input.batch.rows() > 0 && has_only_built_in_layers_ &&
           input.losses.enqueue != nullptr && input.shard.micro_batches == 1 &&
           optimizer_.update_groups().size() <= StepRules::most_groups;
  }

  // The count of updates includes queued steps that may turn out to be empty. Returns whether the
  // host needs the exact count: for an optimiser that reads it, or to note when some state starts.
  // Adam and Adagrad do not need it, since the device corrects their rules.
  bool needs_exact_count() {
    bool needed = false;
    for (const ParameterGroups::UpdateGroup& group : optimizer_.update_groups()) {
      const RuleDependencies rule =
          stage(optimizer_.optimizer_of(group), optimizer_.operands_of(group), nullptr);
      needed = needed || rule.asked.step || (rule.uses_state && !group.has_state);
    }
    return needed;
  }

  void wait_and_recount() {
    queue_->synchronize();
    optimizer_.discount_updates(queue_->take_skipped_updates());
  }

  // Builds this step's rules and lists their launches. Returns how many bytes of `rules` are used.
  std::size_t stage_rules(StepRules& rules) {
    key_.update.clear();
    rules.max_norm = optimizer_.max_norm();
    RuleDestination<D, T> to{&rules, queue_->device_rules(), &key_.update};
    for (const ParameterGroups::UpdateGroup& group : optimizer_.update_groups()) {
      const RuleDependencies rule =
          stage(optimizer_.optimizer_of(group), optimizer_.operands_of(group), &to);
      if (rule.asked.starts_state && !group.has_state) awaits_outcome_ = true;
      optimizer_.note_rule(group, rule);
    }
    return offsetof(StepRules, rules) + to.used;
  }

  // Queues the kernel that comes before the graph. It sends the rules, copies the batch to its
  // fixed address, saves the model's buffers and clears the gradients.
  void start(const RawBatch& batch, const StepRules& rules, std::size_t rule_bytes) {
    const Storage<D>& buffers = model().state.buffers;
    if (pass_.buffers_before.bytes() != buffers.bytes()) pass_.buffers_before = buffers;
    const RawBatch fixed = batch_.arrange(batch.rows(), batch);
    typename Time::Transfers transfers;
    transfers.send(queue_->device_rules(), &rules, rule_bytes);
    for (std::size_t i = 0; i < batch.inputs.size(); ++i) {
      transfers.copy(fixed.inputs[i].data, batch.inputs[i].data, fixed.inputs[i].bytes());
    }
    for (std::size_t i = 0; i < batch.targets.size(); ++i) {
      transfers.copy(fixed.targets[i].data, batch.targets[i].data, fixed.targets[i].bytes());
    }
    transfers.copy(pass_.buffers_before.data(), buffers.data(), buffers.bytes());
    this->for_each_summed_gradient(/*overwrites=*/true, [&](T* first, Index count) {
      transfers.zero(first, sizeof(T) * to_size(count));
    });
    transfers.launch();
  }

  void add_extents_to_key(RawTensors tensors) {
    for (const RawTensor& tensor : tensors) {
      for (const Index extent : tensor.shape()) key_.extents.push_back(extent);
    }
  }

  const GraphKey& current_key(const BoundLosses& losses) {
    ModelCore<D, T>& core = model();
    key_.samples = batch_.batch().rows();
    key_.extents.clear();
    add_extents_to_key(batch_.batch().inputs);
    add_extents_to_key(batch_.batch().targets);
    key_.seed = core.seed.value;
    key_.plans = this->plans_;
    key_.enqueue_loss = losses.enqueue;
    key_.loss = losses.self;
    key_.memory = {batch_.storage().data(),
                   pass_.executor.memory(),
                   pass_.buffers_before.data(),
                   core.state.buffers.data(),
                   core.state.parameters.data(),
                   core.state.gradients.data(),
                   losses.memory != nullptr ? losses.memory(losses.self) : nullptr};
    return key_;
  }

  // Lays out the memory of the step, so that `enqueue` then allocates nothing.
  void reserve(const BoundLosses& losses) {
    const RawBatch& batch = batch_.batch();
    pass_.executor.prepare(this->plans_->training, this->size_outputs(batch.inputs, batch.rows()),
                           model().queue());
    if (losses.reserve != nullptr)
      losses.reserve(losses.self, LossOperands{this->outputs_, batch.targets});
  }

  // Queues the rest of the step. This is the work that a graph captures. `after_backward` gets the
  // score and the loss's record of a bad input, before the step is checked.
  void enqueue(const BoundLosses& losses, ShardContext shard, const auto& after_backward) {
    ModelCore<D, T>& core = model();
    const RawBatch& batch = batch_.batch();
    StepStatus* status = queue_->device_status();
    shard.starts_gradients = true;
    shard.caller_saves_buffers = true;
    this->forward(batch.inputs, Range{0, batch.rows()}, shard);
    try {
      LossOperands operands{
          this->outputs_, batch.targets, 0, {}, this->random_from(shard.first_sample)};
      operands.gradients = output_gradients();
      const DeviceError* loss_error = losses.enqueue(losses.self, operands, &status->score);
      core.backward(pass_);
      after_backward(&status->score, loss_error);
      StepKernels<D>::check(
          StepCheck<T>{status, queue_->device_rules(), pass_.executor.device_error(), loss_error,
                       core.state.buffers.template as<std::int64_t>(),
                       pass_.buffers_before.template as<std::int64_t>(),
                       static_cast<Index>(core.state.buffers.bytes() / sizeof(std::int64_t))},
          core.gradients().data(), core.gradients().size());
      key_.update.launch(status);
    } catch (...) {
      core.revert(pass_);
      throw;
    }
  }

  // Returns the places where the backward pass reads the gradients of the outputs.
  RawTensors output_gradients() {
    const Plan& plan = this->plans_->training;
    output_gradients_.assign(this->outputs_.begin(), this->outputs_.end());
    for (std::size_t i = 0; i < output_gradients_.size(); ++i) {
      void* const address = pass_.executor.address(plan.output_gradients[i]);
      output_gradients_[i].data = static_cast<std::byte*>(address);
    }
    return output_gradients_;
  }

  static bool all_built_in(const std::vector<OpNode>& nodes) {
    return std::all_of(nodes.begin(), nodes.end(),
                       [](const OpNode& node) { return node.layer->built_in; });
  }

  // A user's layer may allocate or wait, which a capture does not allow.
  bool has_only_built_in_layers_ = all_built_in(model().graph().nodes);
  std::shared_ptr<StepQueue<D>> queue_ = std::make_shared<StepQueue<D>>();
  // This is set if the next rule depends on whether the last step made an update.
  bool awaits_outcome_ = false;
  BatchBuffer<D> batch_;
  std::vector<RawTensor> output_gradients_;
  // This is the key of the current step. It is a member so that its vector is reused.
  GraphKey key_;
  CudaGraphCache<D, GraphKey> graphs_;
};

// Completes a `CudaGraphStepper`, or a class that derives from it, for a type of optimiser.
template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T, class Base>
class CudaGraphStepperFor final : public Base {
 public:
  using Base::Base;

 private:
  RuleDependencies stage(const GroupOptimizer<D, T>& optimizer, const UpdateOperands<T>& operands,
                         RuleDestination<D, T>* to) const override {
    return stage_rule<O>(optimizer, operands, to);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
