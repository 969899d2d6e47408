// A FrozenNetwork is the part of a Predictor or a Generator that never changes: its graph, its
// plans and its weights. Copies share it. A Session (session.hpp) supplies the memory that it runs
// in.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/generate/frozen_weights.hpp"
#include "lamina/generate/incremental/step_nodes.hpp"
#include "lamina/generate/model_weights.hpp"
#include "lamina/io/weights/file_weights.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A NetworkSource is what a Predictor or a Generator knows about its model from the model's type.
struct NetworkSource {
  // This is the name of the public class, for errors.
  std::string_view owner;
  GraphSource write = nullptr;
  // `streaming` keeps the state of recurrent layers from one call to the next.
  PlanMode mode = PlanMode::frozen;
  // If a call takes any number of positions of a dynamic time axis, this adds the nodes for that.
  StepLayout (*add_step)(OpGraph&) = nullptr;
  Precision precision = Precision::full;
};

template <concepts::Device D>
struct FrozenNetwork {
  // Plans a graph. The weights are set afterwards.
  FrozenNetwork(const NetworkSource& its_source, OpGraph its_graph,
                const PredictorOptions& its_options, Seed its_seed);

  std::array<Plan*, 2> plans() { return {&plan, &constants}; }
  bool has_steps() const { return source.add_step != nullptr; }

  NetworkSource source;
  PredictorOptions options;
  Seed seed;
  OpGraph graph;
  StepLayout step;
  // The first plan runs at each call. The second computes `step.constants`, once for a sequence.
  Plan plan;
  Plan constants;
  std::shared_ptr<const FrozenWeights<D>> weights;
};

template <concepts::Device D>
using SharedNetwork = std::shared_ptr<const FrozenNetwork<D>>;

// The product of two such extents and a number of channels still fits in an Index.
inline constexpr Index largest_max_extent = Index{1} << 24;

template <concepts::Device D>
FrozenNetwork<D>::FrozenNetwork(const NetworkSource& its_source, OpGraph its_graph,
                                const PredictorOptions& its_options, Seed its_seed)
    : source(its_source), options(its_options), seed(its_seed), graph(std::move(its_graph)) {
  if (options.max_extent < 0 || options.max_extent > largest_max_extent) {
    fail(source.owner, " needs a max_extent from 0 to ", largest_max_extent, ", not ",
         options.max_extent);
  }
  if (options.threads < 1) fail(source.owner, " needs 1 or more threads, not ", options.threads);
  if (options.quantization > Quantization::int8) fail(source.owner, " got an unknown quantization");
  if (has_steps()) {
    step = source.add_step(graph);
    graph.inference_outputs = step.constants;
    constants = make_plan(graph, PlanMode::frozen);
    graph.inference_outputs = step.outputs;
  }
  plan = make_plan(graph, source.mode);
}

// Returns a network with a copy of a model's weights. `graph` is the model's network, written for
// the device D.
template <concepts::Device D, concepts::Device From, ModelScalar T>
SharedNetwork<D> freeze_model(const NetworkSource& source, const ModelCore<From, T>& model,
                              const PredictorOptions& options) {
  // A step adds to the symbols of its graph, so that cannot share them with the model.
  const bool reusable = std::same_as<D, From> && source.mode == PlanMode::frozen;
  const OpGraph& original = model.graph();
  const auto network = std::make_shared<FrozenNetwork<D>>(
      source, reusable ? original : build_graph(source.write), options, model.seed);
  const ModelWeights weights{model, network->graph};
  network->weights = freeze_weights<D, T>(network->graph, network->plans(), weights, options);
  return network;
}

// Returns a network with the weights of a file.
template <concepts::Device D, ModelScalar T>
SharedNetwork<D> freeze_file(const NetworkSource& source, const std::filesystem::path& path,
                             const PredictorOptions& options, const LoadOptions& load_options) {
  const auto network =
      std::make_shared<FrozenNetwork<D>>(source, build_graph(source.write), options, Seed{});
  const FileWeights<T> weights{path, network->graph, load_options};
  network->weights = freeze_weights<D, T>(network->graph, network->plans(), weights, options);
  return network;
}

}  // namespace lamina::inline LAMINA_ISA::detail
