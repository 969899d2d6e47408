// A network with its types erased: one flat list of steps, which is all that the planner sees.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/layers/context.hpp"
#include "lamina/model/state.hpp"

namespace lamina::detail {

// One sample of a tensor that flows through the network.
struct ValueType {
  std::span<const Index> shape;
  Index size = 1;
  DType type = DType::f32;

  std::size_t bytes() const { return to_size(size) * size_of(type); }
};

using Function = void (*)(const Call&);
using WorkspaceFunction = std::size_t (*)(const Call&);

// A layer bound to its inputs, a device and a scalar.
struct Description {
  std::string_view name;
  ValueType output;
  std::span<const Parameter> parameters;
  Traits traits;
  bool built_in = false;  // so its functions only queue work, which a device may record
  Function forward = nullptr;
  Function backward = nullptr;
  WorkspaceFunction workspace = nullptr;
};

struct Step {
  const Description* layer;
  std::string path;                  // as in "3.body.0"
  std::vector<std::size_t> sources;  // numbers of values
  std::vector<Segment> segments;     // one for each of the layer's parameters
};

// The values are the model's inputs, and then the output of each step.
struct Table {
  DType scalar = DType::f32;
  Function transpose = nullptr;  // the operations that the planner inserts
  Function add = nullptr;
  std::vector<ValueType> inputs{};
  std::vector<Step> steps{};
  std::size_t output = 0;
  Catalogue catalogue{};

  std::size_t value_count() const { return inputs.size() + steps.size(); }

  const ValueType& type_of(std::size_t value) const {
    return value < inputs.size() ? inputs[value] : steps[value - inputs.size()].layer->output;
  }

  // Returns the number of the step's output.
  LAMINA_COLD std::size_t append(const Description& layer, const std::string& path,
                                 std::span<const std::size_t> sources) {
    Step& step = steps.emplace_back(Step{&layer, path, {sources.begin(), sources.end()}, {}});
    for (const Parameter& parameter : layer.parameters) {
      Segment& segment = step.segments.emplace_back();
      if (parameter.role == Parameter::Role::absent) continue;
      const Entry& entry =
          catalogue.add(text(path, path.empty() ? "" : ".", parameter.name), parameter, scalar);
      segment = {.offset = entry.offset, .size = entry.size(), .role = parameter.role};
    }
    return value_count() - 1;
  }
};

}  // namespace lamina::detail
