// The settings of a run, which its ranks and its checkpoints must have in common. Every name here
// is part of the file format.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lamina/io/checkpoint/record.hpp"
#include "lamina/losses/several.hpp"
#include "lamina/train/schedules/scheduling.hpp"
#include "lamina/train/step/optimizer_runner.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class Loss>
void describe_loss(const RecordWriter& keep, const std::string& key, const Loss& loss) {
  if constexpr (is_several<Loss>) {
    std::size_t number = 0;
    const auto one = [&](const auto& term) {
      describe_loss(keep, text(key, ' ', number), term.loss);
      keep(text(key, ' ', number++, "/factor"), term.weight);
    };
    std::apply([&](const auto&... terms) { (one(terms), ...); }, LossTerms::of(loss));
  } else {
    keep(key, name_of<Loss>("your own"));
    if constexpr (HasFields<Loss>) keep(key, loss);
  }
}

// What may change during a run. It is both a setting, as it was at the start, and state.
template <concepts::Model M, concepts::Optimizer O>
void adjustable_fields(OptimizerRunner<M, O>& descent, OpGraph& graph, const auto& keep) {
  const auto settings = [&](const std::string& key, O& optimizer) {
    keep(key + "/lr", optimizer.lr);
    if constexpr (HasFields<O>) keep(key, optimizer);
  };
  settings("optimizer", descent.settings());
  std::vector<std::string> patterns = descent.patterns();
  keep("groups", patterns);
  for (const std::string& pattern : patterns) settings("group " + pattern, descent.group(pattern));
  double max_norm = descent.max_norm();
  keep("clip_grad_norm", max_norm);
  descent.clip(max_norm);
  for (TensorInfo& entry : graph.directory.entries) keep("frozen " + entry.name, entry.frozen);
  for (OpNode& step : graph.nodes) {
    if (step.dropout >= 0) keep("dropout " + step.path, step.dropout);
  }
}

template <concepts::Model M, concepts::Optimizer O>
void describe_descent(const RecordWriter& keep, OptimizerRunner<M, O>& descent) {
  OpGraph graph = Access::plans(descent.model()).graph;
  keep("scalar", stored_type(graph.scalar).name);
  keep("seed", descent.model().seed().value);
  for (const OpNode& step : graph.nodes) {
    std::string words = text(step.layer->name, " from");
    for (const std::size_t source : step.given) {
      const bool input = source < graph.inputs.size();
      words += input ? text(" input ", source, ' ', graph.inputs[source].shape)
                     : text(" \"", graph.nodes[source - graph.inputs.size()].path, '"');
    }
    keep("layer " + step.path, text(words, " to ", step.layer->output.shape));
    if (step.layer->arguments.known) {
      keep("options of layer " + step.path,
           text(step.layer->name, stored_text(step.layer->arguments)));
    }
  }
  keep("optimizer", name_of<O>("your own"));
  std::string names;
  for (const std::string_view name : O::state) names += text(names.empty() ? "" : ", ", name);
  keep("optimizer/state", names);
  adjustable_fields(descent, graph, keep);
}

// Throws at the first setting that differs. One that only one side has is from another release,
// unless it is a layer.
LAMINA_LAZY void compare_settings(const Metadata& saved, const Metadata& ours,
                                  std::string_view prefix) {
  const auto compare = [&](const std::string& key) {
    if (!key.starts_with(prefix)) return;
    const std::string_view name = std::string_view{key}.substr(prefix.size());
    const auto theirs = saved.find(key);
    const auto mine = ours.find(key);
    const bool both = theirs != saved.end() && mine != ours.end();
    if (both ? theirs->second == mine->second : !name.starts_with("layer ")) return;
    fail("it is of another run: its ", name, " is ",
         theirs == saved.end() ? "absent" : theirs->second, ", but this run's is ",
         mine == ours.end() ? "absent" : mine->second,
         ". Use another directory to start afresh. `load` can first take the weights from this "
         "file");
  };
  for (const Metadata* notes : {&ours, &saved}) {
    for (const auto& [key, value] : *notes) compare(key);
  }
}

struct Settings {
  // Calls visit(running, key) for each schedule and callback. Those of one name are numbered, and
  // users' own that have nothing to save do not count, so that they can come and go.
  static void each_named(auto& fit, const auto& visit) {
    std::map<std::string_view, int> seen;
    fit.each([&]<class Active>(Active& running) {
      if constexpr (Active::matters) {
        const std::string_view name = name_of<typename Active::Value>("your own");
        const int number = ++seen[name];
        visit(running, number == 1 ? text(name) : text(name, ' ', number));
      }
    });
  }

  // The number of epochs is not among them, so that it may grow.
  static void describe(auto& fit, const RecordWriter& keep) {
    describe_descent(keep, fit.shop_.descent);
    describe_loss(keep, "loss", fit.shop_.loss);
    keep("number of samples", fit.order_.size());
    keep("batch_size", fit.options_.batch_size);
    keep("shuffle", fit.options_.shuffle);
    keep("drop_last", fit.options_.drop_last);
    keep("number of steps before this fit", fit.shop_.steps);
    bool validated = false;
    fit.each([&]<class Active>(Active&) { validated = validated || Active::validates; });
    keep("validation", validated);
    std::string schedules;
    each_named(fit, [&]<class Active>(Active& running, const std::string& key) {
      if constexpr (Active::schedules) schedules += text(schedules.empty() ? "" : ", ", key);
      if constexpr (HasFields<typename Active::Value>) keep(key, running.value());
      if constexpr (Steered<typename Active::Value>) {
        keep(key + "/per", running.value().per);
        keep(key + "/drive", running.value().drive);
      }
    });
    keep("list of schedules", text('[', schedules, ']'));
  }

  static std::string as_lines(auto& fit) {
    Record record;
    describe(fit, RecordWriter{record});
    return lines_of(record);
  }
  static std::string as_lines(auto& descent, const auto& loss) {
    Record record;
    describe_descent(RecordWriter{record}, descent);
    describe_loss(RecordWriter{record}, "loss", loss);
    return lines_of(record);
  }

  LAMINA_LAZY static std::string lines_of(const Record& record) {
    std::string lines;
    for (const auto& [key, value] : record.notes) lines += text(key, " = ", value, '\n');
    return lines;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
