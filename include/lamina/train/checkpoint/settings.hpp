// Describes the settings of a run as named values. All ranks must have the same ones, and a run may
// only resume from a checkpoint that has the same ones. Every key here is part of the file format.
//
// The values never contain text that depends on the compiler, such as the name of a C++ type, so a
// checkpoint can be resumed by a program that was built with another one. A built-in layer's
// template arguments have a spelling of their own (`stored_text`). The nodes that a built-in
// composition such as `TransformerEncoderLayer` expands to are stored by path, name and options, so
// those must not change either. model/source_layers.hpp says what is stored of a traced layer.
//
// A `keep` is a `RecordWriter` or a `RecordReader`, so a function that takes either one serves both
// for saving and for restoring.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/model/source_layers.hpp"
#include "lamina/train/fit.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Saves or restores the settings that may change during a run. A checkpoint holds them twice: as
// they were at the start, which must match, and as they are, which is restored.
template <concepts::Device D, concepts::Scalar T>
void adjustable_fields(OptimizerRunner<D, T>& optimizer, const PartFields& fields, OpGraph& graph,
                       const auto& keep) {
  fields.keep_optimizer(keep, "optimizer", optimizer.default_settings());
  std::vector<std::string> patterns = optimizer.patterns();
  keep("groups", patterns);
  for (const std::string& pattern : patterns) {
    fields.keep_optimizer(keep, "group " + pattern, optimizer.group_settings(pattern));
  }
  double max_norm = optimizer.max_norm();
  keep("clip_grad_norm", max_norm);
  optimizer.set_max_norm(max_norm);
  for (TensorInfo& entry : graph.directory.entries) keep("frozen " + entry.name, entry.frozen);
  const LayerDescriber<> network{graph};
  for (const std::size_t layer : network.layers) {
    double& rate = graph.nodes[layer - graph.inputs.size()].dropout;
    if (rate >= 0) keep("dropout " + network.label(layer), rate);
  }
  for (OpNode& node : graph.nodes) {
    if (node.repeats != no_value) node.dropout = graph.producer_of(node.repeats).dropout;
  }
}

// Writes the settings of a trainer's network, optimiser and loss.
template <concepts::Device D, concepts::Scalar T>
void describe_trainer(const RecordWriter& keep, OptimizerRunner<D, T>& optimizer,
                      const PartFields& fields) {
  OpGraph graph = optimizer.model().graph();
  keep("scalar", stored_type(graph.scalar).name);
  keep("seed", optimizer.model().seed.value);
  const LayerDescriber<> network{graph};
  for (const std::size_t layer : network.layers) {
    const OpNode& node = graph.producer_of(layer);
    keep("layer " + network.label(layer), network.stored_text(layer));
    if (node.layer->arguments.known) {
      keep("options of layer " + network.label(layer),
           text(node.layer->name, stored_text(node.layer->arguments)));
    }
  }
  keep("optimizer", fields.optimizer_name);
  std::string names;
  for (const std::string_view name : optimizer.state_names()) {
    names += text(names.empty() ? "" : ", ", name);
  }
  keep("optimizer/state", names);
  adjustable_fields(optimizer, fields, graph, keep);
  fields.write_loss(keep, fields.loss);
}

// Calls visit(callback, key) for each schedule and callback that has something to save. Those with
// the same name are numbered. The others are left out, so they may be added or removed between
// runs.
template <concepts::Device D, concepts::Scalar T>
void for_each_saved_callback(const FitSetup<D, T>& setup, const auto& visit) {
  for (std::size_t i = 0; i < setup.callbacks.size(); ++i) {
    auto& callback = *setup.callbacks[i];
    if (!callback.is_saved) continue;
    int number = 1;
    for (const auto* earlier : setup.callbacks.first(i)) {
      if (earlier->is_saved && earlier->name == callback.name) ++number;
    }
    visit(callback, number == 1 ? text(callback.name) : text(callback.name, ' ', number));
  }
}

// Writes all the settings of a call of `fit`. The number of epochs is left out, so that a resumed
// run may be given more.
template <concepts::Device D, concepts::Scalar T>
void describe_run(const RecordWriter& keep, Fit<D, T>& fit) {
  const FitSetup<D, T>& setup = fit.setup;
  describe_trainer(keep, fit.trainer.optimizer, setup.fields);
  keep("number of samples", fit.samples());
  keep("batch_size", setup.options.batch_size);
  keep("shuffle", setup.options.shuffle);
  keep("drop_last", setup.options.drop_last);
  keep("group_by_length", setup.options.group_by_length);
  keep("number of steps before this fit", fit.trainer.total_steps);
  keep("validation", setup.validation_data != nullptr);
  std::string schedules;
  for_each_saved_callback(setup, [&](const auto& callback, const std::string& key) {
    if (callback.is_schedule) schedules += text(schedules.empty() ? "" : ", ", key);
    callback.write_settings(keep, key);
  });
  keep("list of schedules", text('[', schedules, ']'));
}

// Throws at the first setting that differs between a checkpoint and this run. A setting that only
// one of them has comes from another release of Lamina and is ignored, unless it is a layer.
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

// Returns the settings as lines of "key = value", which the ranks can compare.
LAMINA_LAZY std::string settings_as_lines(const Record& record) {
  std::string lines;
  for (const auto& [key, value] : record.notes) lines += text(key, " = ", value, '\n');
  return lines;
}

// Throws on all ranks unless they have the same network, optimiser and loss. It also gives them all
// rank 0's weights.
template <concepts::Device D, concepts::Scalar T>
void compare_trainers(TrainerState<D, T>& trainer, const PartFields& fields) {
  trainer.link.align({});
  Record record;
  describe_trainer(RecordWriter{record}, trainer.optimizer, fields);
  trainer.link.require_same(settings_as_lines(record));
}

// Throws on all ranks unless they have called `fit` with the same settings.
template <concepts::Device D, concepts::Scalar T>
void compare_runs(Fit<D, T>& fit) {
  Record record;
  describe_run(RecordWriter{record}, fit);
  fit.trainer.link.require_same(settings_as_lines(record) + fit.checkpointer().settings_text());
}

}  // namespace lamina::inline LAMINA_ISA::detail
