// Turns a network's type into its OpGraph. This is where the layers' functions are instantiated.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "lamina/layers/merging.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/network/lowering/users_layer.hpp"
#include "lamina/plan/op_graph_writer.hpp"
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
  if constexpr (!std::same_as<D, Cpu>) layer.traits.relu_mask_scalars = 0;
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

  static constexpr OpFunction add = nullptr;  // only gradients are summed
};

template <concepts::Device D, ModelScalar T, concepts::Layer L, Field... In>
inline constexpr LayerInfo layer_info = describe<D, T, L, In...>();

template <concepts::Device D, ModelScalar T>
struct OpGraphBuilder {
  OpGraphWriter& writer;

  template <concepts::Layer Net, class Start>
  static OpGraph build_graph();

  template <Field... In>
  void start(Values<In...> /*inputs*/) {
    static constexpr std::array<ValueType, sizeof...(In)> inputs{value_type<In, T>...};
    writer.start(dtype_of<T>, InsertedOps<D, T>::transpose, InsertedOps<D, T>::add, inputs);
  }
  template <concepts::Layer L, Field... In>
  std::size_t add(std::span<const std::size_t> sources) {
    return writer.append(layer_info<D, T, L, In...>, sources);
  }
  void enter(Printable auto name, const WeightSharing& sharing) { writer.enter(name, sharing); }
  void leave(std::span<const std::size_t> outputs, std::span<const Index> /*shape*/) {
    writer.leave(outputs);
  }
};

template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
void write_graph(OpGraphWriter& writer) {
  OpGraphBuilder<D, T> builder{writer};
  builder.start(Start{});
  writer.finish(lower_network<Net, Start>(builder).numbers);
}

template <concepts::Device D, ModelScalar T>
template <concepts::Layer Net, class Start>
OpGraph OpGraphBuilder<D, T>::build_graph() {
  return detail::build_graph(write_graph<Net, Start, D, T>);
}

}  // namespace lamina::inline LAMINA_ISA::detail
