// A table of a model's layers, for people to read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "lamina/network/lowering/lowering.hpp"
#include "lamina/plan/op_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// 1234567 as "1,234,567".
LAMINA_LAZY std::string grouped(Index number) {
  std::string digits = text(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

using TextRow = std::vector<std::string>;

// Rows under a heading that has every column. Words go to the left and numbers to the right.
LAMINA_LAZY std::string in_columns(const std::vector<TextRow>& rows, std::size_t first_number) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = (std::max)(widths[i], row[i].size());
  }
  std::string out;
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      out += i < first_number ? text(row[i], gap, "  ") : text(gap, row[i], "  ");
    }
    out.resize(out.find_last_not_of(' ') + 1);
    out += '\n';
  }
  return out;
}

LAMINA_LAZY std::string summarise(const OpGraph& graph) {
  std::vector<TextRow> rows;
  rows.push_back({"Name", "Layer", "Output", "Parameters", "FLOPs"});
  for (const ValueType& input : graph.inputs) rows.push_back({"", "Input", text(input.shape)});
  Index parameters = 0;
  Index flops = 0;
  std::size_t counted = 0;
  for (const OpNode& step : graph.nodes) {
    const LayerInfo& layer = *step.layer;
    Index own = 0;  // a shared parameter counts where it is first used
    for (const TensorSlice& slice : step.slices) {
      if (slice.role != Parameter::Role::trained || slice.entry < counted) continue;
      own += slice.size;
      counted = slice.entry + 1;
    }
    rows.push_back({step.path, text(layer.name), text(layer.output.shape), grouped(own),
                    grouped(layer.traits.flops)});
    parameters += own;
    flops += layer.traits.flops;
  }
  rows.push_back({"Total", "", "", grouped(parameters), grouped(flops)});

  return in_columns(rows, 3);
}

}  // namespace lamina::inline LAMINA_ISA::detail
