// Makes the table that `profile` returns, from the time of each operation of a training plan
// (plan/plan.hpp). A row has a forward operation together with its backward one. The planner fuses
// layers, so one row may stand for several, such as "BatchNorm2d + Add + ReLU". Operations that the
// planner inserted get rows in parentheses.
//
// The kernels of traced code get one row for each layer and function. A kernel that computes
// several functions counts as the last of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lamina/model/summary.hpp"
#include "lamina/plan/fusion.hpp"
#include "lamina/trace/planning/kernel_call.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

// Returns the values whose work a layer's operation does: its own, then any fused sum and
// activation.
LAMINA_LAZY std::vector<std::size_t> values_in(const OpGraph& graph, const Fusion& fusion,
                                               const Operation& operation) {
  std::vector<std::size_t> values{graph.inputs.size() + operation.node};
  // A batch norm that has taken on a sum computes the sum's value.
  std::size_t result = values[0];
  while (fusion[result].node != &graph.nodes[operation.node]) ++result;
  if (result != values[0]) values.push_back(result);
  for (std::size_t value = result + 1; value < graph.value_count(); ++value) {
    const Kind kind = graph.producer_of(value).layer->traits.kind;
    if (kind == Kind::activation && fusion.resolve(value) == result) values.push_back(value);
  }
  return values;
}

// Estimates the floating-point operations of the backward operation that differentiates `values`.
// The gradient of the inputs and that of the weights each cost as much as the forward pass. A sum
// costs nothing, since it only passes its gradient on.
LAMINA_LAZY Index backward_flops(const OpGraph& graph, const std::vector<std::size_t>& values,
                                 const OpBindings& bindings, const Sizes& batch) {
  const auto wanted = [](Slot slot) { return slot != no_slot; };
  Index flops = 0;
  for (const std::size_t value : values) {
    const OpNode& node = graph.producer_of(value);
    const Kind kind = node.layer->traits.kind;
    if (kind == Kind::add) continue;
    if (value != values[0] ||
        std::any_of(bindings.input_gradients.begin(), bindings.input_gradients.end(), wanted)) {
      flops += flops_of(graph, value, batch);
    }
    for (const TensorSlice& slice : node.slices) {
      const bool bias = kind == Kind::linear_or_conv && &slice != node.slices.data();
      if (bias || slice.size == 0 || slice.role != Parameter::Role::trained) continue;
      if (graph.directory.entries[slice.entry].frozen) continue;
      flops += flops_of(graph, value, batch);
      break;
    }
  }
  return flops;
}

// Returns the row with this name and layer, and adds it if it is new. A row that only the backward
// pass has goes after the last one with the same name.
LAMINA_LAZY ProfileRow& row_for(std::vector<ProfileRow>& rows, ProfileRow wanted, bool backward) {
  auto place = rows.end();
  for (auto row = rows.begin(); row != rows.end(); ++row) {
    if (row->name != wanted.name) continue;
    if (row->layer == wanted.layer) return *row;
    if (backward) place = row + 1;
  }
  return *rows.insert(place, std::move(wanted));
}

// Returns an empty row for a layer's operation that computes `values`.
LAMINA_LAZY ProfileRow layer_row(const OpGraph& graph, const std::vector<std::size_t>& values) {
  ProfileRow row{.name = graph.producer_of(values[0]).path};
  for (const std::size_t value : values) {
    row.layer += text(row.layer.empty() ? "" : " + ", graph.producer_of(value).layer->name);
  }
  return row;
}

// Adds the time of one kernel of traced code to its row.
LAMINA_LAZY void add_kernel(std::vector<ProfileRow>& rows, const OpGraph& graph,
                            const Operation& operation, bool backward, const Sizes& batch,
                            double seconds) {
  const trace::KernelCall& kernel = trace::kernel_of(operation.bindings);
  ProfileRow& row =
      row_for(rows, ProfileRow{graph.nodes[operation.node].path, kernel.function}, backward);
  (backward ? row.backward : row.forward).add(kernel.flops.at(batch), seconds);
}

// Returns the rows of the table. `seconds` has the time of each forward operation, followed by that
// of each backward operation.
LAMINA_LAZY std::vector<ProfileRow> profile_rows(const OpGraph& graph, const Plan& plan,
                                                 const Sizes& batch, const double* seconds) {
  const Fusion fusion{graph, PlanMode::training};
  std::vector<ProfileRow> rows;
  // The backward operations of layers and transposes are added with their forward ones.
  const double* backward_seconds = seconds + plan.forward.size();
  const auto is_sum = [&](const Operation& operation) { return operation.run == graph.add; };
  std::vector<PassCost> backward(plan.forward.size());
  for (std::size_t i = 0; i < plan.backward.size(); ++i) {
    const Operation& operation = plan.backward[i];
    if (operation.bindings.kernel != nullptr || is_sum(operation)) continue;
    const Index flops =
        operation.layer == nullptr
            ? 0
            : backward_flops(graph, values_in(graph, fusion, operation), operation.bindings, batch);
    backward[operation.forward_index].add(flops, backward_seconds[i]);
  }
  for (std::size_t i = 0; i < plan.forward.size(); ++i) {
    const Operation& operation = plan.forward[i];
    if (operation.bindings.kernel != nullptr) {
      add_kernel(rows, graph, operation, /*backward=*/false, batch, seconds[i]);
    } else if (operation.layer == nullptr) {
      const bool to_last = operation.converts_to == Layout::channels_last;
      const char* converts = to_last ? "(to channels last)" : "(to channels first)";
      rows.push_back(ProfileRow{"", operation.clears_padding ? "(clearing padding)" : converts,
                                PassCost{true, 0, seconds[i]}, backward[i]});
    } else {
      const std::vector<std::size_t> values = values_in(graph, fusion, operation);
      ProfileRow& row = row_for(rows, layer_row(graph, values), /*backward=*/false);
      row.forward.add(0, seconds[i]);
      for (const std::size_t value : values) row.forward.flops += flops_of(graph, value, batch);
      if (backward[i].runs) row.backward.add(backward[i].flops, backward[i].seconds);
    }
  }
  ProfileRow sums{.layer = "(sums of gradients)"};
  for (std::size_t i = 0; i < plan.backward.size(); ++i) {
    const Operation& operation = plan.backward[i];
    if (operation.bindings.kernel != nullptr) {
      add_kernel(rows, graph, operation, /*backward=*/true, batch, backward_seconds[i]);
    } else if (is_sum(operation)) {
      sums.backward.add(operation.rows.at(batch) * operation.bindings.columns.at(batch),
                        backward_seconds[i]);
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

}  // namespace lamina::inline LAMINA_ISA::detail
