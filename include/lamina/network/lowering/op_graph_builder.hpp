// Turns a network's type into its OpGraph. This is where the layers' functions are instantiated.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/layers/merging.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/network/lowering/users_layer.hpp"
#include "lamina/plan/op_graph.hpp"
#include "lamina/plan/padded_inputs.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <Field F, ModelScalar T>
inline constexpr ValueType value_type{.shape = ShapeOf<F>::extents,
                                      .size = ShapeOf<F>::size,
                                      .type = dtype_of<typename Typed<F, T>::Element>};

// A built-in layer's functions, as the plan calls them.
template <class Bound, class LayerContext>
struct Erased {
  static void forward(const Call& call) { Bound::forward(LayerContext{call}); }
  static void backward(const Call& call) { Bound::backward(LayerContext{call}); }
  static std::size_t workspace(const Call& call) { return Bound::workspace(LayerContext{call}); }
  static std::size_t prepare(const Call& call, void* memory) {
    using T = typename LayerContext::Scalar;
    return sizeof(T) * to_size(Bound::prepare(LayerContext{call}, static_cast<T*>(memory)));
  }
};

template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
constexpr LayerInfo describe() {
  using Bound = BoundLayer<L, In...>;
  using Out = typename Bound::Output;
  using LayerContext = Context<D, T, Out, In...>;
  using Functions =
      std::conditional_t<HasTraits<Bound>, Erased<Bound, LayerContext>, UsersLayer<D, T, L, In...>>;
  constexpr Traits traits = traits_of<Bound>();

  LayerInfo layer{.name = L::name,
                  .output = value_type<typename Bound::Output, T>,
                  .parameters = parameters_of<Bound>(),
                  .traits = traits,
                  .built_in = HasTraits<Bound>};
  if constexpr (!std::same_as<D, Cpu>) layer.traits.signs = 0;
  if constexpr (traits.kind != Kind::identity && traits.kind != Kind::view) {
    layer.forward = Functions::forward;
    layer.backward = Functions::backward;
  }
  if constexpr (traits.padded) {
    layer.clear_padding = clear_padding<D, T, typename Nth<1, In...>::Element>;
  }
  if constexpr (HasTraits<Bound>) {
    layer.arguments = arguments_of_built_in<L>();
    if constexpr (requires(LayerContext context) { Bound::workspace(context); }) {
      layer.workspace = Functions::workspace;
    }
  }
  if constexpr (std::same_as<D, Cpu> && HasTraits<Bound>) {
    if constexpr (requires(LayerContext context, T* to) { Bound::prepare(context, to); }) {
      layer.prepare = Functions::prepare;
    }
  }
  return layer;
}

template <concepts::Device D, FixedPoint T, concepts::Layer L, Field... In>
constexpr LayerInfo describe() {
  using Bound = BoundLayer<L, In...>;
  using Forward = InFixedPoint<Bound>;
  LayerInfo layer{.name = L::name,
                  .output = value_type<typename Bound::Output, T>,
                  .parameters = parameters_of<Bound>(),
                  .traits = Forward::traits,
                  .built_in = true};
  if constexpr (Forward::traits.kind == Kind::opaque) {
    layer.forward = Erased<Forward, Context<D, T, typename Bound::Output, In...>>::forward;
  }
  return layer;
}

// The operations that the planner inserts. They work on any shape, which the wiring gives.
template <concepts::Device D, ModelScalar T>
struct InsertedOps {
  using Flat = Context<D, T, Shape<>, Shape<>, Shape<>>;

  static void transpose(const Call& call) {
    const Flat context{call};
    MatrixKernels<D, T>::transpose(context.queue(), context.input().data(), context.output().data(),
                                   context.batch_size(), call.bindings.rows, call.bindings.columns);
  }

  static void add(const Call& call) {
    const Flat context{call};
    for_each(context.queue(), context.batch_size() * call.bindings.columns, AddAndActivate{},
             context.output().data(), context.input().data(), context.template input<1>().data());
  }
};

template <concepts::Device D, FixedPoint T>
struct InsertedOps<D, T> {
  static void transpose(const Call& call) {
    const Context<D, T, Shape<>, Shape<>> context{call};
    FixedKernels<D, T>::transpose(context.queue(), context.input().data(), context.output().data(),
                                  context.batch_size(), call.bindings.rows, call.bindings.columns);
  }

  static constexpr Function add = nullptr;  // only gradients are summed
};

// The part of the builder that names things.
class Paths {
 public:
  LAMINA_NOINLINE void enter(Printable auto name, const WeightSharing& sharing) {
    const Place& parent = places_.back();
    const std::string own = text(name);
    const bool all = sharing.what == WeightSharing::What::all;
    places_.push_back({.path = joined(parent.path, own),
                       .owner = joined(parent.owner, all ? sharing.from : own),
                       .borrows = parent.borrows || all,
                       .tie = sharing.what == WeightSharing::What::first
                                  ? joined(parent.owner, sharing.from)
                                  : ""});
  }

  LAMINA_NOINLINE void leave(std::span<const std::size_t> outputs,
                             std::span<const Index> /*shape*/) {
    if (outputs.size() == 1) graph_.named_outputs.push_back({places_.back().path, outputs[0]});
    places_.pop_back();
  }

 protected:
  explicit Paths(OpGraph graph) : graph_(std::move(graph)) {}

  LAMINA_NOINLINE std::size_t append(const LayerInfo& layer, std::span<const std::size_t> sources) {
    const Place& place = places_.back();
    std::vector<std::size_t> all;
    std::vector<std::size_t> given;
    for (const std::size_t source : sources) {
      all.push_back(source & ~handed_on);
      if ((source & handed_on) == 0) given.push_back(source);
    }
    const std::size_t output =
        graph_.append(layer, place.path, {all.data(), all.size()},
                      {.of_first = place.tie.empty() ? place.owner : place.tie,
                       .of_rest = place.owner,
                       .first_exists = place.borrows || !place.tie.empty(),
                       .rest_exist = place.borrows});
    graph_.nodes.back().given = std::move(given);
    return output;
  }

  OpGraph graph_;

 private:
  struct Place {
    std::string path{};
    std::string owner{};  // the path that its parameters are named after
    bool borrows = false;
    std::string tie{};  // the same for its first parameter, if that differs
  };

  std::vector<Place> places_ = std::vector<Place>(1);  // the enclosing compositions
};

// The builder that runs when a model is made.
template <concepts::Device D, ModelScalar T>
class OpGraphBuilder : public Paths {
 public:
  template <concepts::Layer Net, class Start>
  static OpGraph build_graph() {
    OpGraphBuilder builder;
    builder.list_inputs(Start{});
    const auto outputs = lower_network<Net, Start>(builder).numbers;
    builder.graph_.outputs.assign(outputs.begin(), outputs.end());
    return std::move(builder.graph_);
  }

  template <concepts::Layer L, Field... In>
  std::size_t add(std::span<const std::size_t> sources) {
    static constexpr LayerInfo layer = describe<D, T, L, In...>();
    return append(layer, sources);
  }

 private:
  template <Field... In>
  void list_inputs(Values<In...> /*inputs*/) {
    graph_.inputs = {value_type<In, T>...};
  }

  OpGraphBuilder()
      : Paths({.scalar = dtype_of<T>,
               .transpose = InsertedOps<D, T>::transpose,
               .add = InsertedOps<D, T>::add}) {}
};

}  // namespace lamina::inline LAMINA_ISA::detail
