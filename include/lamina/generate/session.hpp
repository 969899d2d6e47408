// A Session is the part of a Predictor or a Generator that does not depend on the model's type. It
// runs a FrozenNetwork on one sample, and owns all the memory that this takes.
//
// With a `max_extent`, or with static shapes, all of that is allocated when a sequence starts.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lamina/generate/frozen_network.hpp"
#include "lamina/generate/incremental/stream_state.hpp"
#include "lamina/plan/inference.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The members are defined outside the class, so that lamina::precompiled can supply them.
template <concepts::Device D>
class Session {
 public:
  // A step takes at most `longest_step` positions, unless that is 0. A session that `rewinds` keeps
  // every position in its caches.
  Session(SharedNetwork<D> network, Index longest_step, bool rewinds);

  // A copy has memory of its own, and continues a stream from the same point as the original.
  Session(const Session& other);
  Session& operator=(const Session& other);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  // Throws if the session was moved from.
  const FrozenNetwork<D>& network() const;
  StreamState<D>& state() { return state_; }
  const StreamState<D>& state() const { return state_; }

  // Starts a new sequence. If the network has steps, this takes the inputs after the first, which
  // are on the host, and their dynamic extents. If it throws, the old sequence is unchanged.
  void start(std::span<const void* const> others, std::span<const Index> lengths);

  // Starts a new sequence with the same other inputs.
  void restart();

  // Throws if an extent is over `max_extent`.
  void check_limit(Index extent) const;

  // Calls `steps`. If that throws, the stream is put back as it was.
  void or_undo(const std::invocable auto& steps) {
    const Index size = state_.size();
    state_.save();
    try {
      steps();
    } catch (...) {
      state_.restore();
      state_.truncate(size);
      throw;
    }
  }

  // Prepares a call whose inputs have these dynamic extents, or a step of this many positions.
  // Throws if the extents do not suit the model.
  void prepare(std::span<const Index> lengths);
  void prepare_step(Index count);

  // Runs what was prepared, and counts its positions. The inputs are on the device. A step has one
  // input, with each position's elements together. Throws if a value is bad, such as a token that
  // is out of range.
  void run(std::span<const void* const> inputs);

  // These describe the outputs of what was prepared.
  Sizes sizes() const { return executor_.sizes(); }
  const ValueType& output_type(std::size_t i) const {
    return network_->graph.type_of(network_->graph.inference_outputs[i]);
  }
  void read_output(std::size_t i, void* to) const {
    transfer<Cpu, D>(to, executor_.address(network_->plan.outputs[i]),
                     output_type(i).bytes(sizes()));
  }

 private:
  Queue<D> queue() const;
  void reserve();

  SharedNetwork<D> network_;
  Index longest_step_;
  bool rewinds_;
  Executor<D> executor_;
  StreamState<D> state_;
  // These are the inputs after the first, and then the values of `StepLayout::constants`. They are
  // replaced and never changed, so copies share them.
  std::shared_ptr<const std::vector<Storage<D>>> held_;
  // This is the `InputExtents::lengths` of a step.
  std::vector<Index> lengths_;
  // Random functions take this count of completed calls as the sample's position.
  Index calls_ = 0;
};

template <concepts::Device D>
Session<D>::Session(SharedNetwork<D> network, Index longest_step, bool rewinds)
    : network_(std::move(network)), longest_step_(longest_step), rewinds_(rewinds) {
  for (const ValueType& input : network_->graph.inputs) {
    for (const Index extent : input.shape) {
      if (extent == dynamic) push_back(lengths_, 1);
    }
  }
  if (!network_->has_steps()) {
    reserve();
    restart();
  } else if (network_->graph.inputs.size() == 1) {
    start({}, {});
  }
}

template <concepts::Device D>
Session<D>::Session(const Session& other)
    : network_(other.network_),
      longest_step_(other.longest_step_),
      rewinds_(other.rewinds_),
      state_(other.state_),
      held_(other.held_),
      lengths_(other.lengths_),
      calls_(other.calls_) {
  if (network_ != nullptr && (held_ != nullptr || !network_->has_steps())) reserve();
}

template <concepts::Device D>
Session<D>& Session<D>::operator=(const Session& other) {
  if (this != &other) *this = Session{other};
  return *this;
}

template <concepts::Device D>
Session<D>::Session(Session&& other) noexcept = default;

// A vector that is moved to itself would lose its elements.
template <concepts::Device D>
Session<D>& Session<D>::operator=(Session&& other) noexcept {
  if (this == &other) return *this;
  std::destroy_at(this);
  std::construct_at(this, std::move(other));
  return *this;
}

template <concepts::Device D>
Session<D>::~Session() = default;

template <concepts::Device D>
const FrozenNetwork<D>& Session<D>::network() const {
  if (network_ == nullptr) fail("the ", rewinds_ ? "generator" : "predictor", " was moved from");
  return *network_;
}

template <concepts::Device D>
Queue<D> Session<D>::queue() const {
  if constexpr (std::same_as<D, Cpu>) {
    return Queue<D>::with_threads(network_->options.threads);
  } else {
    return Queue<D>::current(network_->source.precision);
  }
}

// Lays out the arena for the largest call.
template <concepts::Device D>
void Session<D>::reserve() {
  const Index largest = (std::max)(network_->options.max_extent, Index{1});
  // Without a limit, the smallest extents may break a guard, and then mean nothing to a layer.
  if (network_->options.max_extent == 0 && !lengths_.empty() && !network_->has_steps()) return;
  if (network_->has_steps()) {
    lengths_.back() = longest_step_ > 0 ? (std::min)(longest_step_, largest) : largest;
    lengths_.front() = largest;
  } else {
    std::fill(lengths_.begin(), lengths_.end(), largest);
  }
  executor_.reserve(network_->plan, {1, lengths_}, queue());
}

template <concepts::Device D>
void Session<D>::start(std::span<const void* const> others, std::span<const Index> lengths) {
  const FrozenNetwork<D>& net = network();
  // The length of the first input is not known yet, and nothing here depends on it.
  std::vector<Index> known{dynamic};
  for (const Index length : lengths) push_back(known, length);
  push_back(known, 1);
  Executor<D> executor;
  executor.prepare(net.constants, {1, known}, queue());

  auto held = std::make_shared<std::vector<Storage<D>>>();
  for (std::size_t i = 0; i < others.size(); ++i) {
    Storage<D>& copy = held->emplace_back(net.graph.inputs[i + 1].bytes(executor.sizes()));
    transfer<D, Cpu>(copy.data(), others[i], copy.bytes());
    executor.bind(net.constants.inputs[i + 1], copy.data());
  }
  executor.forward(net.constants, net.weights->pass_state(net.seed, 0));
  executor.check(SampleIds{});
  for (std::size_t i = 0; i < net.step.constants.size(); ++i) {
    const ValueType& type = net.graph.type_of(net.step.constants[i]);
    Storage<D>& copy = held->emplace_back(to_size((type.rows * type.bytes()).at(executor.sizes())));
    Memory<D>::copy(copy.data(), executor.address(net.constants.outputs[i]), copy.bytes());
  }
  held_ = std::move(held);
  lengths_.swap(known);
  reserve();
  restart();
}

template <concepts::Device D>
void Session<D>::restart() {
  const FrozenNetwork<D>& net = network();
  if (net.has_steps() && held_ == nullptr) return;
  calls_ = 0;
  state_.start(net.plan, net.step.caches, sizes(), (std::max)(net.options.max_extent, Index{1}),
               /*slides=*/!rewinds_);
}

template <concepts::Device D>
void Session<D>::check_limit(Index extent) const {
  const Index limit = network().options.max_extent;
  if (limit == 0 || extent <= limit) return;
  fail(network_->source.owner, " got an extent of ", extent, ", but its max_extent is ", limit);
}

template <concepts::Device D>
void Session<D>::prepare(std::span<const Index> lengths) {
  const FrozenNetwork<D>& net = network();
  for (const Index length : lengths) check_limit(length);
  if (!lengths.empty()) executor_.prepare(net.plan, {1, lengths}, queue());
}

template <concepts::Device D>
void Session<D>::prepare_step(Index count) {
  const FrozenNetwork<D>& net = network();
  if (held_ == nullptr)
    fail(net.source.owner, " needs reset(inputs...) with the model's other inputs first");
  if (count < 1) fail(net.source.owner, " needs at least one position");
  lengths_.front() = state_.size() + count;
  lengths_.back() = count;
  executor_.prepare(net.plan, {1, lengths_}, queue());
}

template <concepts::Device D>
void Session<D>::run(std::span<const void* const> inputs) {
  const FrozenNetwork<D>& net = network();
  const Plan& plan = net.plan;
  const Index count = net.has_steps() ? lengths_.back() : 1;
  if (net.has_steps()) {
    const auto bind = [&](Slot slot, const void* at) {
      executor_.bind(slot, const_cast<void*>(at));
    };
    const std::size_t others = plan.inputs.size() - 1;
    bind(plan.slot_of(net.step.input), inputs[0]);
    for (std::size_t i = 0; i < held_->size(); ++i) {
      bind(i < others ? plan.inputs[i + 1] : plan.slot_of(net.step.held[i - others]),
           (*held_)[i].data());
    }
  } else {
    executor_.bind(plan, inputs);
  }
  state_.bind(executor_, plan, net.step.caches, count);
  executor_.forward(plan, net.weights->pass_state(net.seed, net.has_steps() ? 0 : calls_));
  executor_.check(SampleIds{});
  state_.advance(count);
  ++calls_;
}

// Copies a sample, so that each position's elements are together.
// The sample is split at its time axis, and its elements have `width` bytes.
LAMINA_LAZY void copy_by_position(const void* sample, const AxisSlices& time, std::size_t width,
                                  std::byte* to) {
  const std::size_t run = to_size(time.inner) * width;
  const auto* const from = static_cast<const std::byte*>(sample);
  for (Index position = 0; position < time.length; ++position) {
    for (Index outer = 0; outer < time.outer; ++outer, to += run) {
      std::memcpy(to, from + to_size(outer * time.length + position) * run, run);
    }
  }
}

// Returns the first input of a network with steps, split at its time axis of this length.
LAMINA_LAZY AxisSlices split_at_time(const OpGraph& graph, Index length) {
  AxisSlices time{.length = length};
  Index* side = &time.outer;
  for (const Index extent : graph.inputs[0].shape) {
    if (extent == dynamic) side = &time.inner;
    if (extent != dynamic) *side *= extent;
  }
  return time;
}

}  // namespace lamina::inline LAMINA_ISA::detail
