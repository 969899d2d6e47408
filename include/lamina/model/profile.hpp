// Where the time of a training pass goes.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lamina/backend/timeline.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/standardized.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `profile`.
struct ProfileOptions {
  /// Each time is the median of this many passes, which follow one that is not timed.
  Index repeats = 11;
};

namespace detail {

// One operation's share of a pass over a batch.
struct Effort {
  bool runs = false;
  Index flops = 0;
  double seconds = 0;

  void add(Index more_flops, double more_seconds) {
    runs = true;
    flops += more_flops;
    seconds += more_seconds;
  }
};

struct ProfileRow {
  std::string name{};
  std::string layer{};
  Effort forward{};
  Effort backward{};
};

// The first step of this kind to read the output of `step`, through any that were dropped. Fusion
// needs a value with one reader, so if such a step was fused, it is this one.
LAMINA_LAZY const OpNode& reader_of(const OpGraph& graph, const OpNode& step, Kind kind) {
  std::vector<std::size_t> copies{graph.inputs.size() + to_size(&step - graph.nodes.data())};
  for (std::size_t value = copies[0] + 1; value < graph.value_count(); ++value) {
    const OpNode& next = graph.nodes[value - graph.inputs.size()];
    const bool reads = std::find_first_of(next.sources.begin(), next.sources.end(), copies.begin(),
                                          copies.end()) != next.sources.end();
    if (reads && next.layer->traits.kind == kind) return next;
    if (reads) copies.push_back(value);
  }
  fail("profile cannot tell what was fused into the layer ", step.path);
}

// The steps that a layer's operation does the work of.
LAMINA_LAZY std::vector<const OpNode*> steps_in(const OpGraph& graph, const OpBindings& bindings) {
  std::vector<const OpNode*> steps{&graph.nodes[bindings.layer]};
  if (bindings.inputs.size() > steps[0]->sources.size()) {
    steps.push_back(&reader_of(graph, *steps.back(), Kind::add));
  }
  if (bindings.activation != Activation::none) {
    steps.push_back(&reader_of(graph, *steps.back(), Kind::activation));
  }
  return steps;
}

// The gradients of the inputs and of the weights each cost what the forward pass does. A sum only
// passes its gradient on.
LAMINA_LAZY Index backward_flops(const OpGraph& graph, const OpBindings& bindings) {
  const auto wanted = [](Slot slot) { return slot != no_slot; };
  Index flops = 0;
  for (const OpNode* step : steps_in(graph, bindings)) {
    const Traits& traits = step->layer->traits;
    if (traits.kind == Kind::add) continue;
    const bool fused = step != &graph.nodes[bindings.layer];
    if (fused ||
        std::any_of(bindings.input_gradients.begin(), bindings.input_gradients.end(), wanted)) {
      flops += traits.flops;
    }
    for (const TensorSlice& slice : step->slices) {
      const bool bias = traits.kind == Kind::linear_or_conv && &slice != step->slices.data();
      if (bias || slice.size == 0 || slice.role != Parameter::Role::trained) continue;
      if (graph.directory.entries[slice.entry].frozen) continue;
      flops += traits.flops;
      break;
    }
  }
  return flops;
}

// `seconds` are those of the forward operations, then of the backward ones.
LAMINA_LAZY std::vector<ProfileRow> profile_rows(const OpGraph& graph, const Plan& plan,
                                                 Index batch, const double* seconds) {
  std::vector<ProfileRow> rows;
  for (const Operation& operation : plan.forward) {
    ProfileRow& row = rows.emplace_back();
    row.forward.add(0, *seconds++);
    if (operation.converts_to != Layout::any) {
      const bool last = operation.converts_to == Layout::channels_last;
      row.layer = last ? "(to channels last)" : "(to channels first)";
      continue;
    }
    if (operation.clears_padding) {
      row.layer = "(clearing padding)";
      continue;
    }
    row.name = graph.nodes[operation.bindings.layer].path;
    for (const OpNode* step : steps_in(graph, operation.bindings)) {
      row.layer += text(row.layer.empty() ? "" : " + ", step->layer->name);
      row.forward.flops += batch * step->layer->traits.flops;
    }
  }
  ProfileRow sums{.layer = "(sums of gradients)"};
  for (const Operation& operation : plan.backward) {
    if (operation.run == graph.add) {
      sums.backward.add(batch * operation.bindings.columns, *seconds++);
    } else {
      const bool moves = plan.forward[operation.forward_index].converts_to != Layout::any;
      const Index flops = moves ? 0 : backward_flops(graph, operation.bindings);
      rows[operation.forward_index].backward.add(batch * flops, *seconds++);
    }
  }
  if (sums.backward.runs) rows.push_back(sums);
  return rows;
}

LAMINA_LAZY std::string profile_text(std::vector<ProfileRow> rows) {
  ProfileRow total{.name = "Total"};
  for (const ProfileRow& row : rows) {
    if (row.forward.runs) total.forward.add(row.forward.flops, row.forward.seconds);
    if (row.backward.runs) total.backward.add(row.backward.flops, row.backward.seconds);
  }
  rows.push_back(total);
  const double all = total.forward.seconds + total.backward.seconds;
  std::vector<TextRow> cells;
  cells.push_back({"Name", "Layer", "Forward ms", "GFLOP/s", "Backward ms", "GFLOP/s", "Share"});
  for (const ProfileRow& row : rows) {
    TextRow& line = cells.emplace_back(TextRow{row.name, row.layer});
    for (const Effort& effort : {row.forward, row.backward}) {
      const bool counted = effort.flops > 0 && effort.seconds > 0;
      const double rate = counted ? static_cast<double>(effort.flops) / effort.seconds : 0;
      line.push_back(effort.runs ? text(Decimals{1e3 * effort.seconds, 3}) : "-");
      line.push_back(counted ? text(Decimals{rate / 1e9, 1}) : "-");
    }
    const double own = row.forward.seconds + row.backward.seconds;
    line.push_back(all > 0 ? text(Decimals{100 * own / all, 1}, '%') : "-");
  }
  return in_columns(cells, 2);
}

template <concepts::Device D>
struct DeviceWait {
  void operator()() const {}
};
template <concepts::Device D>
  requires Asynchronous<D>
struct DeviceWait<D> {
  void operator()() const {
    event.record();
    event.wait();
  }
  typename Timeline<D>::Event event;
};

// Times each operation from an idle device until it is idle again.
template <concepts::Device D>
class OperationTimer final : public OpObserver {
 public:
  void start() {
    wait_();
    since_ = Clock::now();
  }
  void passed(std::size_t /*operations*/) override {
    wait_();
    laps_.push_back(std::chrono::duration<double>(Clock::now() - since_).count());
    since_ = Clock::now();
  }

  // For each of the operations that every round ran. The first round only warms up.
  LAMINA_LAZY std::vector<double> medians(std::size_t operations) const {
    std::vector<double> result;
    for (std::size_t i = 0; i < operations; ++i) {
      std::vector<double> own;
      for (std::size_t j = operations + i; j < laps_.size(); j += operations)
        own.push_back(laps_[j]);
      std::sort(own.begin(), own.end());
      result.push_back(own[own.size() / 2]);
    }
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  DeviceWait<D> wait_;
  Clock::time_point since_;
  std::vector<double> laps_;
};

template <concepts::Model M, concepts::Tensors X>
std::vector<ProfileRow> measure_layers(const M& model, const X& x, const ProfileOptions& options) {
  using D = typename M::Device;
  const Index batch = count_samples(x);
  if (batch == 0) fail("profile needs a batch with at least one sample");
  if (options.repeats < 1) fail("profile needs 1 or more repeats, not ", options.repeats);
  Access::state(model).pending_steps.synchronize();
  M copy = model;
  invent_missing_statistics(copy);
  const typename M::Pass pass = copy.forward(x);
  const Executor<D>& executor = Access::core(pass).executor;
  const OpGraph& graph = Access::plans(copy).graph;
  const Plan& plan = Access::plans(copy).training;
  State<D>& state = Access::state(copy);

  OperationTimer<D> timer;
  const PassState work{
      .random = {.seed = copy.seed(),
                 .pass = Access::core(pass).buffers_before.template as<std::int64_t>()},
      .parameters = state.parameters.data(),
      .gradients = state.gradients.data(),
      .buffers = state.buffers.data(),
      .observer = &timer};
  for (Index round = 0; round <= options.repeats; ++round) {
    timer.start();
    executor.forward(plan, work, &timer);
    // The outputs serve as their own gradients, as under a loss of half their squares.
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      Memory<D>::copy(executor.address(plan.output_gradients[i]), executor.address(plan.outputs[i]),
                      graph.type_of(graph.outputs[i]).bytes() * to_size(batch));
    }
    timer.start();
    executor.backward(plan, work);
  }
  return profile_rows(graph, plan, batch,
                      timer.medians(plan.forward.size() + plan.backward.size()).data());
}

}  // namespace detail

/// A table of the time and GFLOP/s of each layer's forward and backward pass over the batch `x`, in
/// training mode. It runs a copy of the model. Throws as `forward` does, and if the batch is empty
/// or `repeats` is below 1.
template <concepts::Model M, concepts::Tensors X>
std::string profile(const M& model, const X& x, const ProfileOptions& options = {}) {
  return detail::profile_text(detail::measure_layers(model, x, options));
}

}  // namespace lamina::inline LAMINA_ISA
