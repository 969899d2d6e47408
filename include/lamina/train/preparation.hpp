// Gives a model what it takes from its training set before the first step: the names of the columns
// and classes, and the statistics of its `Standardize` layers. `fit` does this after it has resumed
// from a checkpoint, and undoes it if it fails before its first update.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "lamina/core/vectors.hpp"
#include "lamina/distributed/policy.hpp"
#include "lamina/model/source_layers.hpp"
#include "lamina/model/standardized.hpp"
#include "lamina/train/data_source.hpp"
#include "lamina/train/moments.hpp"
#include "lamina/train/step/batch_shapes.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// A copy of what preparation changes in a model, so that a failure can leave the model as it was.
template <concepts::Device D, concepts::Scalar T>
class PreparationBackup {
 public:
  // Only a model with a `Standardize` layer needs its buffers copied.
  PreparationBackup(const ModelCore<D, T>& model, bool with_buffers)
      : names_{copy_of(model.names.columns), copy_of(model.names.classes),
               copy_of(model.names.label_columns)} {
    if (!with_buffers) return;
    model.state.pending_steps.synchronize();
    buffers_ = model.state.buffers;
  }

  void restore(ModelCore<D, T>& model) {
    model.names.columns.swap(names_.columns);
    model.names.classes.swap(names_.classes);
    model.names.label_columns.swap(names_.label_columns);
    if (buffers_.bytes() > 0) model.state.buffers = buffers_;
  }

 private:
  DataNames names_;
  Storage<D> buffers_;
};

// Runs some samples, in evaluation mode, through the layers before a node, and adds the node's
// input to `moments`.
template <concepts::Device D, concepts::Scalar T>
void add_inputs_of(const OpNode& node, const ModelCore<D, T>& model, const DataSource& data,
                   Range samples, FeatureMoments& moments) {
  OpGraph graph = model.graph();
  graph.inference_outputs = {node.sources[0]};
  const Plan plan = make_plan(graph, PlanMode::inference);
  const ValueType& type = graph.type_of(node.sources[0]);
  if (!plan.mixes_samples.empty() || !type.rows.is_per_sample()) {
    fail("the input of Standardize \"", node.path, "\" cannot be measured sample by sample",
         plan.mixes_samples.empty() ? "" : ", because of ", plan.mixes_samples);
  }
  // If traced code gives the layer several rows for each sample, they are read as one.
  const SymInt row_size = type.rows.per_sample() * type.size.per_sample();
  if (type.rows != SymInt::batch()) {
    graph.nodes[node.sources[0] - graph.inputs.size()].type.size = row_size;
  }
  const SymInt run = standardized_run(node);
  Index largest = row_size.constant;
  for (const RawTensor& input : data.layout.inputs) largest = (std::max)(largest, input.row_size);
  // Samples that may differ in size are read one at a time, so that no padding is measured.
  const Index batch_size =
      data.is_ragged() ? 1 : std::clamp((Index{1} << 20) / largest, Index{1}, Index{256});

  BatchShapes shapes;
  BatchBuffer<Cpu> buffer;
  std::vector<void*> input_addresses;
  std::vector<Index> indices;
  std::vector<T> values;
  for (Index first = samples.begin; first < samples.end; first += batch_size) {
    const Index count = (std::min)(batch_size, samples.end - first);
    indices.resize(to_size(count));
    std::iota(indices.begin(), indices.end(), first);
    const RawBatch batch = data.read(indices, ReadContext{.seed = model.seed}, buffer);
    const InputExtents extents = shapes.extents_of(graph, batch.inputs, count);
    const BatchSizes sizes{graph, extents};
    values.resize(to_size(count * row_size.at(sizes)));
    const std::array<void*, 1> outputs{values.data()};
    infer<Cpu>(graph, plan, model.state, Queue<D>::current(),
               InferenceBatch{extents, row_addresses(batch.inputs, 0, input_addresses), outputs,
                              indices, model.seed, first});
    moments.add<T>(values, to_size(run.at(sizes)));
  }
}

// Sets the mean and the deviation of each `Standardize` layer that has none. It goes from the first
// to the last, since each one's input depends on those before it. The ranks share the samples.
template <concepts::Device D, concepts::Scalar T>
void measure_statistics(ModelCore<D, T>& model, const DataSource& data, Link<D>& link) {
  // If traced code depends on the mode, the layers of evaluation mode are the ones to measure.
  std::vector<std::size_t> layers = source_layers(model.graph(), /*training=*/false);
  for (const std::size_t layer : source_layers(model.graph())) push_back(layers, layer);
  for (const std::size_t layer : layers) {
    const OpNode& node = model.graph().producer_of(layer);
    if (!is_standardize(node) || !is_unmeasured(model, node)) continue;
    FeatureMoments moments{to_size(node.slices[0].size)};
    FirstError first_error;
    first_error.try_run([&] {
      add_inputs_of(node, model, data, share_of(data.size(), link.rank(), link.size()), moments);
    });
    moments.merge(link, first_error.get());
    set_statistic(model, node, 0, [&](std::size_t feature) { return moments.mean(feature); });
    set_statistic(model, node, 1, [&](std::size_t feature) {
      const double deviation = moments.deviation<T>(feature);
      if (std::isfinite(deviation)) return deviation;
      fail("the variance of feature ", feature, " overflows in Standardize \"", node.path, '"');
    });
  }
}

// Implements `fit_standardize`.
template <concepts::Device D, concepts::Scalar T>
void remeasure_statistics(ModelCore<D, T>& model, DataSource& data) {
  if (data.size() <= 0) fail("fit_standardize needs a data set with at least one sample");
  const std::vector<OpNode>& nodes = model.graph().nodes;
  if (std::none_of(nodes.begin(), nodes.end(), is_standardize)) {
    fail("fit_standardize needs a model with a Standardize layer");
  }
  PreparationBackup<D, T> backup{model, /*with_buffers=*/true};
  try {
    data.offer_names(model.names);
    data.match(model.names);
    // A deviation of zero marks a layer as unmeasured.
    for (const OpNode& node : nodes) {
      if (is_standardize(node))
        set_statistic(model, node, 1, [](std::size_t /*feature*/) { return 0; });
    }
    Link<D> alone;
    measure_statistics(model, data, alone);
  } catch (...) {
    backup.restore(model);
    throw;
  }
}

}  // namespace detail

/// Sets the mean and the standard deviation of each `Standardize` in the model from a data set,
/// replacing any that it has. The first `fit` does that itself, so this is for `step` or a loop of
/// your own. Names are kept and matched as by `fit`. Throws, and leaves the model as it was, if the
/// data set is empty, a name does not match, a sample cannot be read or there is no such layer.
template <concepts::Model M, concepts::Dataset Data>
void fit_standardize(M& model, const Data& data) {
  static_assert(detail::has_standardize<M> || detail::has_invalid_network<M>,
                "fit_standardize needs a model with a Standardize layer");
  if constexpr (detail::has_standardize<M> && !detail::has_invalid_network<M>) {
    using Views = typename detail::BatcherFor<Data, typename M::Scalar>::InputViews;
    if constexpr (detail::require_met(detail::check_input<M, Views>())) {
      detail::DatasetSource<Data, typename M::Scalar> source{data};
      detail::remeasure_statistics(detail::Access::core(model), source);
    }
  }
}

}  // namespace lamina::inline LAMINA_ISA
