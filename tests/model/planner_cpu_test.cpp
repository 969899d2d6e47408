#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace planner_test {

using namespace lamina;
using detail::PlanMode;

using Picture = Shape<4, 6, 6>;
using Conv = Conv2d<4, 3, Padding<1>, NoBias>;
using Unit = Sequential<Residual<Sequential<Conv, BatchNorm2d<>, ReLU, Conv, BatchNorm2d<>>>, ReLU,
                        Dropout<>>;

template <class Net>
detail::Plan plan_of(PlanMode mode) {
  const Model<Net, Picture> model;
  return detail::make_plan(detail::Access::plans(model).graph, mode);
}

auto transposes(const std::vector<detail::Operation>& operations) {
  return std::count_if(operations.begin(), operations.end(),
                       [](const auto& operation) { return operation.bindings.rows != 0; });
}

TEST_CASE("A residual block fuses into two convolutions and two batch norms") {
  // A transposition at each end comes on top, and dropout in training.
  REQUIRE(plan_of<Repeat<2, Unit>>(PlanMode::training).forward.size() == 2 * 5 + 2);
  REQUIRE(plan_of<Repeat<2, Unit>>(PlanMode::inference).forward.size() == 2 * 4 + 2);
}

TEST_CASE("A frozen plan folds batch norms away") {
  const detail::Plan plan = plan_of<Repeat<2, Unit>>(PlanMode::frozen);
  const auto folds = [](const auto& operation) {
    return operation.folded_norm != detail::no_value;
  };
  REQUIRE(std::count_if(plan.forward.begin(), plan.forward.end(), folds) == 4);
  REQUIRE(plan.forward.size() == 2 * 3 + 2);
}

TEST_CASE("Layouts change only at the ends of a convolutional network") {
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(PlanMode::training).forward) == 2);
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(PlanMode::training).backward) == 1);
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(PlanMode::input_gradients).backward) == 2);
}

TEST_CASE("A batch norm adds up its output's gradients itself, and writes over them") {
  using Block = Sequential<Residual<Sequential<Conv, BatchNorm2d<>>>, ReLU>;
  const detail::Plan plan = plan_of<Repeat<2, Block>>(PlanMode::training);
  REQUIRE(plan.backward.size() == 1 + 2 * 2);
  const detail::OpBindings& norm = plan.backward[3].bindings;
  detail::ArenaLayout layout;
  layout.arrange(plan.buffers, 1);
  const auto offset = [&](detail::Slot slot) { return layout.offset_of(slot); };
  REQUIRE(norm.other_gradient != detail::no_slot);
  REQUIRE(offset(norm.input_gradients[0]) == offset(norm.output_gradient));
}

TEST_CASE("A ReLU's output is not kept if only a max pool reads it") {
  const auto kept = [](const detail::Plan& plan) {
    return plan.buffers[plan.forward[1].bindings.output].last == detail::ArenaBuffer::end_of_pass;
  };
  using Pool = MaxPool2d<3, Stride<1>, Padding<1>>;
  REQUIRE(!kept(plan_of<Sequential<Conv, ReLU, Pool>>(PlanMode::training)));
  REQUIRE(kept(plan_of<Sequential<Conv, ReLU, Residual<Pool>>>(PlanMode::training)));
}

TEST_CASE("Inference takes no more memory for a deeper network") {
  const auto bytes = [](const detail::Plan& plan) {
    return detail::Executor<Cpu>{}.bytes_per_sample(plan, 1);
  };
  REQUIRE(bytes(plan_of<Repeat<20, Unit>>(PlanMode::inference)) ==
          bytes(plan_of<Repeat<2, Unit>>(PlanMode::inference)));
}

TEST_CASE("Buffers that are alive together never share memory") {
  const auto mode = GENERATE(PlanMode::frozen, PlanMode::inference, PlanMode::training,
                             PlanMode::input_gradients);
  const detail::Plan plan = plan_of<Repeat<20, Unit>>(mode);
  constexpr Index batch = 3;
  detail::ArenaLayout layout;
  const std::size_t bytes = layout.arrange(plan.buffers, batch);
  const auto begin = [&](const auto& buffer) {
    return layout.offset_of(detail::to_size(&buffer - plan.buffers.data()));
  };
  const auto end = [&](const auto& buffer) {
    return begin(buffer) + detail::to_size(buffer.size().at(batch));
  };
  const auto takes_over = [&](const detail::ArenaBuffer& heir, const detail::ArenaBuffer& old) {
    const bool named =
        &old == &plan.buffers[heir.replaces[0]] || &old == &plan.buffers[heir.replaces[1]];
    return named && old.last == heir.first && begin(old) == begin(heir) && end(old) == end(heir);
  };
  int clashes = 0;
  for (const detail::ArenaBuffer& a : plan.buffers) {
    if (!a.in_arena) continue;
    REQUIRE(end(a) <= bytes);
    REQUIRE(begin(a) % detail::alignment == 0);
    for (const detail::ArenaBuffer& b : plan.buffers) {
      if (!b.in_arena) continue;
      const bool handed_over = takes_over(a, b) || takes_over(b, a);
      const bool together = &a != &b && a.first <= b.last && b.first <= a.last && !handed_over;
      clashes += together && begin(a) < end(b) && begin(b) < end(a) ? 1 : 0;
    }
  }
  REQUIRE(clashes == 0);
}

using Layers = std::vector<detail::LayerInfo>;

// The same layers, with no trait that lets the planner fuse them or write over anything.
Layers without_shortcuts(Layers layers) {
  for (detail::LayerInfo& layer : layers) {
    detail::Traits& traits = layer.traits;
    if (traits.kind != detail::Kind::add) traits.kind = detail::Kind::opaque;
    traits.in_place = false;
  }
  return layers;
}

// A graph with two outputs, in which layers tend to follow each other as they do in `layers`.
detail::OpGraph random_graph(detail::OpGraph graph, const Layers& layers, unsigned seed) {
  std::mt19937 dice{seed};
  const auto below = [&](std::size_t count) { return std::size_t{dice()} % count; };
  graph.nodes.clear();
  graph.directory = {};
  for (std::size_t value = 1, kind = 0; value <= 9; ++value) {
    kind = (kind + (below(2) == 0 ? 1 : below(layers.size()))) % layers.size();
    std::vector sources{below(4) > 0 ? value - 1 : below(value)};
    if (layers[kind].traits.kind == detail::Kind::add) sources.push_back(below(value));
    const std::string path = std::to_string(value);
    graph.append(layers[kind], path, sources, {.of_first = path, .of_rest = path});
  }
  graph.outputs = {graph.nodes.size(), below(graph.value_count())};
  return graph;
}

// The outputs and every gradient, after two backward passes in memory that starts as NaNs.
std::vector<float> results_of(const detail::OpGraph& graph, const Batch<Picture>& x) {
  const detail::Plan plan = detail::make_plan(graph, PlanMode::input_gradients);
  auto state = detail::State<Cpu>::initial<float>(graph.directory, Seed{1});
  detail::Executor<Cpu> executor;
  const Index batch = x.size() / Picture::size;
  executor.prepare(plan, batch, detail::Queue<Cpu>::serial());
  std::memset(const_cast<void*>(executor.memory()), 0xFF,
              detail::ArenaLayout{}.arrange(plan.buffers, batch));
  executor.bind(plan, std::array<const void*, 1>{x.data()});
  const std::int64_t number = 0;
  const detail::PassState pass{.random = {.seed = Seed{2}, .pass = &number},
                               .parameters = state.parameters.data(),
                               .gradients = state.gradients.data(),
                               .buffers = state.buffers.data()};
  const auto at = [&](detail::Slot slot) { return static_cast<float*>(executor.address(slot)); };
  executor.forward(plan, pass);
  for (int turn = 0; turn < 2; ++turn) {
    for (const detail::Slot slot : plan.output_gradients) std::copy_n(x.data(), x.size(), at(slot));
    executor.backward(plan, pass);
  }
  const float* gradients = state.gradients.as<float>();
  std::vector<float> all(gradients, gradients + state.gradients.bytes() / sizeof(float));
  for (const detail::Slot slot : {plan.outputs[0], plan.outputs[1], plan.input_gradients[0]}) {
    all.insert(all.end(), at(slot), at(slot) + x.size());
  }
  return all;
}

TEST_CASE("Fusing layers and writing over buffers change no result of a random graph") {
  using Pool = MaxPool2d<3, Stride<1>, Padding<1>>;
  const Model<Sequential<Residual<Sequential<Conv, BatchNorm2d<>>>, ReLU, Pool, Dropout<>>, Picture>
      model;
  const detail::OpGraph& graph = detail::Access::plans(model).graph;
  Layers layers;
  for (const detail::OpNode& node : graph.nodes) {
    if (node.layer->forward != nullptr) layers.push_back(*node.layer);
  }
  const Layers plain = without_shortcuts(layers);
  const auto x = support::random_batch<Picture>(2);
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const std::vector<float> found = results_of(random_graph(graph, layers, seed), x);
    const std::vector<float> expected = results_of(random_graph(graph, plain, seed), x);
    float largest = 0;
    for (const float value : expected) largest = (std::max)(largest, std::abs(value));
    const auto close = [&](float a, float b) { return std::abs(a - b) <= 1e-5F * largest; };
    REQUIRE(std::equal(found.begin(), found.end(), expected.begin(), expected.end(), close));
  }
}

}  // namespace planner_test
