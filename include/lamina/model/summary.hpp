// This file writes the table that `Model::summary` returns. `profile` uses its formatting too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "lamina/plan/op_graph.hpp"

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

// Returns a table with a row for each input and each node of the graph, and a row of totals.
LAMINA_LAZY std::string summarise(const OpGraph& graph) {
  std::vector<TextRow> rows;
  rows.push_back({"Name", "Layer", "Output", "Parameters", "FLOPs"});
  for (const ValueType& input : graph.inputs) rows.push_back({"", "Input", text(input.shape)});
  Index parameters = 0;
  Index flops = 0;
  std::size_t next_new_entry = 0;
  for (const OpNode& node : graph.nodes) {
    const LayerInfo& layer = *node.layer;
    // A shared parameter counts only for the first node that uses it. Tensors are numbered in the
    // order of their first use, so one below `next_new_entry` has been counted already.
    Index own = 0;
    for (const TensorSlice& slice : node.slices) {
      if (slice.role != Parameter::Role::trained || slice.entry < next_new_entry) continue;
      own += slice.size;
      next_new_entry = slice.entry + 1;
    }
    rows.push_back({node.path, text(layer.name), text(layer.output.shape), with_commas(own),
                    with_commas(layer.traits.flops)});
    parameters += own;
    flops += layer.traits.flops;
  }
  rows.push_back({"Total", "", "", with_commas(parameters), with_commas(flops)});

  return format_table(rows, 3);
}

}  // namespace lamina::inline LAMINA_ISA::detail
