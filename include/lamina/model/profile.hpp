// `profile` shows where the time of a training pass goes. It times each operation of the model's
// training plan (plan/plan.hpp), and prints a row for each forward operation together with its
// backward one. The planner fuses layers, so one row may stand for several, such as "BatchNorm2d +
// Add + ReLU". Operations that the planner inserted get rows in parentheses.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lamina/backend/timeline.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/standardized.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the settings of `profile`.
struct ProfileOptions {
  /// Each time is the median of this many passes. One more pass runs first, and is not timed.
  Index repeats = 11;
};

namespace detail {

// A PassCost is the work and the time that one row takes in one pass over the batch.
struct PassCost {
  // This is false if the pass has no operation for the row, as when a layer needs no gradients.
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
  PassCost forward{};
  PassCost backward{};
};

// Returns the node of this kind that was fused into `node`. That is the first such node to read its
// output, directly or through nodes that were dropped, because fusion requires a single reader.
LAMINA_LAZY const OpNode& fused_reader_of(const OpGraph& graph, const OpNode& node, Kind kind) {
  std::vector<std::size_t> aliases{graph.inputs.size() + to_size(&node - graph.nodes.data())};
  for (std::size_t value = aliases[0] + 1; value < graph.value_count(); ++value) {
    const OpNode& next = graph.nodes[value - graph.inputs.size()];
    const bool reads = std::find_first_of(next.sources.begin(), next.sources.end(), aliases.begin(),
                                          aliases.end()) != next.sources.end();
    if (reads && next.layer->traits.kind == kind) return next;
    if (reads) aliases.push_back(value);
  }
  fail("profile cannot tell what was fused into the layer ", node.path);
}

// Returns the nodes whose work an operation does: its layer, then any fused sum and activation.
LAMINA_LAZY std::vector<const OpNode*> nodes_in(const OpGraph& graph, const Operation& operation) {
  const OpBindings& bindings = operation.bindings;
  std::vector<const OpNode*> nodes{&graph.nodes[operation.node]};
  if (bindings.inputs.size() > nodes[0]->sources.size()) {
    nodes.push_back(&fused_reader_of(graph, *nodes.back(), Kind::add));
  }
  if (bindings.activation != Activation::none) {
    nodes.push_back(&fused_reader_of(graph, *nodes.back(), Kind::activation));
  }
  return nodes;
}

// Estimates the floating-point operations of one sample in a backward operation. The gradient of
// the inputs and that of the weights each cost as much as the forward pass. A sum costs nothing,
// since it only passes its gradient on.
LAMINA_LAZY Index backward_flops(const OpGraph& graph, const Operation& operation) {
  const OpBindings& bindings = operation.bindings;
  const auto wanted = [](Slot slot) { return slot != no_slot; };
  Index flops = 0;
  for (const OpNode* node : nodes_in(graph, operation)) {
    const Traits& traits = node->layer->traits;
    if (traits.kind == Kind::add) continue;
    const bool fused = node != &graph.nodes[operation.node];
    if (fused ||
        std::any_of(bindings.input_gradients.begin(), bindings.input_gradients.end(), wanted)) {
      flops += traits.flops;
    }
    for (const TensorSlice& slice : node->slices) {
      const bool bias = traits.kind == Kind::linear_or_conv && &slice != node->slices.data();
      if (bias || slice.size == 0 || slice.role != Parameter::Role::trained) continue;
      if (graph.directory.entries[slice.entry].frozen) continue;
      flops += traits.flops;
      break;
    }
  }
  return flops;
}

// Returns the rows of the table. `seconds` has the time of each forward operation, followed by that
// of each backward operation.
LAMINA_LAZY std::vector<ProfileRow> profile_rows(const OpGraph& graph, const Plan& plan,
                                                 Index batch, const double* seconds) {
  std::vector<ProfileRow> rows;
  for (const Operation& operation : plan.forward) {
    ProfileRow& row = rows.emplace_back();
    row.forward.add(0, *seconds++);
    if (operation.converts_to != Layout::any) {
      const bool to_last = operation.converts_to == Layout::channels_last;
      row.layer = to_last ? "(to channels last)" : "(to channels first)";
      continue;
    }
    if (operation.clears_padding) {
      row.layer = "(clearing padding)";
      continue;
    }
    row.name = graph.nodes[operation.node].path;
    for (const OpNode* node : nodes_in(graph, operation)) {
      row.layer += text(row.layer.empty() ? "" : " + ", node->layer->name);
      row.forward.flops += batch * node->layer->traits.flops;
    }
  }
  ProfileRow sums{.layer = "(sums of gradients)"};
  for (const Operation& operation : plan.backward) {
    if (operation.run == graph.add) {
      sums.backward.add(batch * operation.bindings.columns, *seconds++);
    } else {
      const bool transposes = plan.forward[operation.forward_index].converts_to != Layout::any;
      const Index flops = transposes ? 0 : backward_flops(graph, operation);
      rows[operation.forward_index].backward.add(batch * flops, *seconds++);
    }
  }
  if (sums.backward.runs) rows.push_back(sums);
  return rows;
}

// Formats the rows as a table, with a row of totals.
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
    for (const PassCost& cost : {row.forward, row.backward}) {
      const bool counted = cost.flops > 0 && cost.seconds > 0;
      const double rate = counted ? static_cast<double>(cost.flops) / cost.seconds : 0;
      line.push_back(cost.runs ? text(Decimals{1e3 * cost.seconds, 3}) : "-");
      line.push_back(counted ? text(Decimals{rate / 1e9, 1}) : "-");
    }
    const double own = row.forward.seconds + row.backward.seconds;
    line.push_back(all > 0 ? text(Decimals{100 * own / all, 1}, '%') : "-");
  }
  return format_table(cells, 2);
}

// Calling a DeviceWait waits until the device has finished its queued work. The CPU never has any.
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

// An OperationTimer is called after each operation of a pass. It waits for the device each time, so
// it measures an operation from an idle device until the device is idle again.
template <concepts::Device D>
class OperationTimer final : public OpObserver {
 public:
  void start() {
    wait_();
    since_ = Clock::now();
  }
  void passed(std::size_t /*operations*/) override {
    wait_();
    times_.push_back(std::chrono::duration<double>(Clock::now() - since_).count());
    since_ = Clock::now();
  }

  // Returns the median time of each operation, given how many operations one round has. The first
  // round is only a warm-up, and is left out.
  std::vector<double> medians(std::size_t operations) const {
    std::vector<double> result;
    for (std::size_t i = 0; i < operations; ++i) {
      std::vector<double> own;
      for (std::size_t j = operations + i; j < times_.size(); j += operations)
        own.push_back(times_[j]);
      std::sort(own.begin(), own.end());
      result.push_back(own[own.size() / 2]);
    }
    return result;
  }

 private:
  using Clock = std::chrono::steady_clock;

  DeviceWait<D> wait_;
  Clock::time_point since_;
  std::vector<double> times_;
};

// Times a copy of the model on `batch` samples, whose inputs are at these addresses on the device
// Home.
template <concepts::Device Home, concepts::Device D, concepts::Scalar T>
std::vector<ProfileRow> time_operations(const ModelCore<D, T>& model, Index batch,
                                        std::span<const void*> inputs,
                                        const ProfileOptions& options) {
  if (batch == 0) fail("profile needs a batch with at least one sample");
  if (options.repeats < 1) fail("profile needs 1 or more repeats, not ", options.repeats);
  model.state.pending_steps.synchronize();
  ModelCore<D, T> copy = model;
  invent_missing_statistics(copy);
  const OpGraph& graph = copy.graph();
  const Plan& plan = copy.plans().training;

  // An ordinary forward pass checks the inputs, and sets up the executor that the timed passes use.
  std::vector<Storage<D>> input_copies(inputs.size());
  copy_inputs<D, Home>(graph, batch, inputs, input_copies);
  PassCore<D> pass;
  copy.forward(pass, plan, batch, inputs, /*check_errors=*/true);
  const Executor<D>& executor = pass.executor;

  OperationTimer<D> timer;
  const PassState work{
      .random = {.seed = copy.seed, .pass = pass.buffers_before.template as<std::int64_t>()},
      .parameters = copy.state.parameters.data(),
      .gradients = copy.state.gradients.data(),
      .buffers = copy.state.buffers.data(),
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

// Checks the batch `x` at compile time, and returns the model's rows for it.
template <concepts::Model M, concepts::Tensors X>
std::vector<ProfileRow> measure_layers(const M& model, const X& x, const ProfileOptions& options) {
  if constexpr (check_trainable<typename M::Scalar>() && require_met(check_input<M, X>())) {
    auto inputs = unpack(x, [](const auto&... part) {
      return std::array<const void*, sizeof...(part)>{part.data()...};
    });
    return time_operations<FirstDeviceOf<X>>(Access::core(model), count_samples(x), inputs,
                                             options);
  } else {
    return {};
  }
}

}  // namespace detail

/// Returns a table of the time and the GFLOP/s of each layer's forward and backward pass over the
/// batch `x`, in training mode. It runs a copy of the model, which is left unchanged. Throws as
/// `Model::forward` does, and also if the batch is empty or `repeats` is below 1.
template <concepts::Model M, concepts::Tensors X>
std::string profile(const M& model, const X& x, const ProfileOptions& options = {}) {
  return detail::profile_text(detail::measure_layers(model, x, options));
}

}  // namespace lamina::inline LAMINA_ISA
