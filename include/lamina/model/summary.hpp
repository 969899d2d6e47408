// This file writes the table that `Model::summary` returns. `profile` uses its formatting too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/model/source_layers.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Writes a number such as 1234567 as "1,234,567".
inline std::string with_commas(Index number) {
  std::string digits = text(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

using TextRow = std::vector<std::string>;

// Lays out rows in aligned columns. The first row is the heading, and must have every column.
// Columns before `first_numeric_column` are aligned to the left, and the others to the right.
LAMINA_LAZY std::string format_table(const std::vector<TextRow>& rows,
                                     std::size_t first_numeric_column) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = (std::max)(widths[i], row[i].size());
  }
  std::string out;
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      out += i < first_numeric_column ? text(row[i], gap, "  ") : text(gap, row[i], "  ");
    }
    out.resize(out.find_last_not_of(' ') + 1);
    out += '\n';
  }
  return out;
}

// Returns the floating-point operations of the node that computes `value`, for a batch of these
// sizes.
inline Index flops_of(const OpGraph& graph, std::size_t value, const Sizes& batch) {
  const OpNode& node = graph.producer_of(value);
  if (node.is_function()) return graph.traced->flops(value, batch);
  return node.counts.flops.at(batch) * node.type.rows.at(batch);
}

// A SummaryRow stands for all the uses of one layer.
struct SummaryRow {
  // This is the output of the layer's first use.
  std::size_t value = 0;
  Index parameters = 0;
  // This is `dynamic` if it depends on extents that are not known.
  Index flops = 0;

  void add_flops(Index more) {
    flops = flops == dynamic || more == dynamic ? dynamic : flops + more;
  }
};

// In the functions below, `sample` is the sizes of a batch of one sample. It has no symbols unless
// the user gave a batch, and whatever depends on them is then `dynamic`.

inline Index known_value(const SymInt& size, const Sizes& sample) {
  return size.has_symbols() && sample.symbols == nullptr ? dynamic : size.at(sample);
}

inline std::string count_text(Index count) {
  return count == dynamic ? "dynamic" : with_commas(count);
}

LAMINA_LAZY Index known_flops(const OpGraph& graph, std::size_t value, const Sizes& sample) {
  if (graph.symbols == nullptr || sample.symbols != nullptr) return flops_of(graph, value, sample);
  const OpNode& node = graph.producer_of(value);
  if (!node.is_function()) return known_value(node.counts.flops * node.type.rows, sample);
  // A function's count is a plain number, so it is tried for two sets of large extents.
  const auto count_with = [&](Index extent) {
    std::vector<Index> lengths;
    for (const ValueType& input : graph.inputs) {
      for (const Index declared : input.shape) {
        if (declared == dynamic) push_back(lengths, extent);
      }
    }
    std::vector<Index> symbols;
    graph.symbols->resolve({1, lengths}, symbols, /*check=*/false);
    return flops_of(graph, value, {1, symbols.data()});
  };
  const Index count = count_with(256);
  return count == count_with(1024) ? count : dynamic;
}

// Returns text such as "[3, dynamic]".
LAMINA_LAZY std::string sample_shape_text(const ValueType& type, const Sizes& sample) {
  std::string words;
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    const Index extent =
        type.extent(axis).has_batch() ? dynamic : known_value(type.extent(axis), sample);
    append(words, text(axis > 0 ? ", " : "", extent == dynamic ? "dynamic" : text(extent)));
  }
  return text('[', words, ']');
}

// Returns the shape of one sample of a layer's output, or of each output of a traced layer. If
// there are several rows for each sample, their number comes first, as in "4 x [8]".
LAMINA_LAZY std::string output_text(const OpGraph& graph, std::size_t value, const Sizes& sample) {
  const OpNode& first = graph.producer_of(value);
  const auto is_output = [&](std::size_t other) {
    if (other < graph.inputs.size() || other >= graph.value_count()) return false;
    const OpNode& node = graph.producer_of(other);
    return node.layer == first.layer && node.layer->origin == NodeOrigin::traced_layer &&
           node.path == first.path && node.stored_sources == first.stored_sources;
  };
  while (is_output(value - 1)) --value;
  std::string words;
  do {
    const ValueType& type = graph.type_of(value);
    if (!words.empty()) append(words, ", ");
    const Index rows = known_value(type.rows, sample);
    if (type.rows != SymInt::batch())
      append(words, rows == dynamic ? "dynamic x " : text(rows, " x "));
    append(words, sample_shape_text(type, sample));
  } while (is_output(++value));
  return words;
}

// Returns the row of the innermost traced layer that has this path or contains it.
LAMINA_LAZY SummaryRow& enclosing_row(const OpGraph& graph, std::vector<SummaryRow>& rows,
                                      std::string_view path) {
  SummaryRow* found = nullptr;
  for (SummaryRow& row : rows) {
    const OpNode& node = graph.producer_of(row.value);
    if (node.layer->origin != NodeOrigin::traced_layer) continue;
    if (!node.path.empty() && !matches(node.path, path)) continue;
    if (found == nullptr || node.path.size() > graph.producer_of(found->value).path.size()) {
      found = &row;
    }
  }
  return found != nullptr ? *found : rows.back();
}

// Adds the work of each function that runs in training to the row of its traced layer.
LAMINA_LAZY void add_function_flops(const OpGraph& graph, std::vector<SummaryRow>& rows,
                                    const Sizes& sample) {
  auto needed = vector_of<std::size_t>(graph.value_count());
  for (const std::size_t output : graph.outputs) needed[output] = 1;
  for (std::size_t i = graph.training_nodes; i-- > 0;) {
    const OpNode& node = graph.nodes[i];
    const std::size_t value = graph.inputs.size() + i;
    if (needed[value] == 0 &&
        (node.layer->origin != NodeOrigin::layer || !node.is_source_layer())) {
      continue;
    }
    for (const std::size_t source : node.sources) needed[source] = 1;
    if (node.is_function())
      enclosing_row(graph, rows, node.path).add_flops(known_flops(graph, value, sample));
  }
}

// Returns a row for each layer. A layer that only runs in evaluation mode has no FLOPs, and a
// shared parameter counts only for the first layer that uses it.
LAMINA_LAZY std::vector<SummaryRow> summary_rows(const OpGraph& graph, const Sizes& sample) {
  const std::vector<TensorInfo>& entries = graph.directory.entries;
  auto uses = vector_of<std::size_t>(entries.size());
  std::vector<SummaryRow> rows;
  for (const bool training : {true, false}) {
    for (const std::size_t value : source_layers(graph, training)) {
      const OpNode& node = graph.producer_of(value);
      std::size_t row = 0;
      for (; row < rows.size(); ++row) {
        const OpNode& other = graph.producer_of(rows[row].value);
        if (other.path == node.path && other.layer->name == node.layer->name) break;
      }
      if (row == rows.size()) push_back(rows, SummaryRow{value});
      if (training) rows[row].add_flops(known_flops(graph, value, sample));
      for (const TensorSlice& slice : node.slices) {
        if (slice.size == 0 || slice.role != Parameter::Role::trained) continue;
        if (uses[slice.entry]++ == 0) rows[row].parameters += slice.size;
      }
    }
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (uses[i] > 0 || !entries[i].trained()) continue;
    enclosing_row(graph, rows, entries[i].name).parameters += entries[i].size();
  }
  add_function_flops(graph, rows, sample);
  return rows;
}

// Returns a table with a row for each input and each layer of the graph, and a row of totals.
LAMINA_LAZY std::string summarise(const OpGraph& graph, const Sizes& sample = 1) {
  std::vector<TextRow> cells;
  cells.push_back({"Name", "Layer", "Output", "Parameters", "FLOPs"});
  for (const ValueType& input : graph.inputs)
    cells.push_back({"", "Input", sample_shape_text(input, sample)});
  SummaryRow total;
  for (const SummaryRow& row : summary_rows(graph, sample)) {
    const OpNode& node = graph.producer_of(row.value);
    cells.push_back({node.path, text(node.layer->name), output_text(graph, row.value, sample),
                     with_commas(row.parameters), count_text(row.flops)});
    total.parameters += row.parameters;
    total.add_flops(row.flops);
  }
  cells.push_back({"Total", "", "", with_commas(total.parameters), count_text(total.flops)});
  return format_table(cells, 3);
}

}  // namespace lamina::inline LAMINA_ISA::detail
