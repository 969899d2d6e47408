// This file turns a network's type into an OpGraph (plan/op_graph.hpp), and so it is where types
// end and run-time data begins. Each layer, bound to its input shapes, a device and a scalar type,
// becomes a constant LayerInfo that holds plain function pointers. Taking those pointers is what
// makes the compiler instantiate the layer's kernels.
//
// `write_graph`, at the end of the file, is the way in. lowering.hpp explains walks and builders.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "lamina/backend/erased_convolution.hpp"
#include "lamina/layers/merging.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/network/lowering/lowering.hpp"
#include "lamina/network/lowering/users_layer.hpp"
#include "lamina/plan/op_graph_writer.hpp"
#include "lamina/plan/padded_inputs.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This is the run-time form of the field F, in a model whose scalar type is T.
template <Field F, ModelScalar T>
inline constexpr ValueType value_type{.shape = ShapeOf<F>::extents,
                                      .size = ShapeOf<F>::size,
                                      .type = dtype_of<typename Typed<F, T>::Element>};

// BuiltInLayer wraps the functions of a built-in layer so that they take an untyped Call, as a plan
// needs. UsersLayer (users_layer.hpp) does the same for a user's layer.
template <class Bound, class LayerContext>
struct BuiltInLayer {
  static void forward(const Call& call) { Bound::forward(LayerContext{call}); }
  static void backward(const Call& call) { Bound::backward(LayerContext{call}); }
  static std::size_t workspace(const Call& call) { return Bound::workspace(LayerContext{call}); }
  static std::size_t prepare(const Call& call, void* memory) {
    using T = typename LayerContext::Scalar;
    return sizeof(T) * to_size(Bound::prepare(LayerContext{call}, static_cast<T*>(memory)));
  }
};

template <Field... In>
inline constexpr std::array<std::span<const Index>, sizeof...(In)> shapes_of{
    ShapeOf<In>::extents...};

// This is the context that a bound layer's functions get.
template <concepts::Device D, concepts::Scalar T, class Bound, Field... In>
struct ContextOf : std::type_identity<Context<D, T, typename Bound::Output, In...>> {};
template <concepts::Device D, concepts::Scalar T, HasTraits Bound, Field In>
  requires requires { typename Bound::ContextShape; }
struct ContextOf<D, T, Bound, In>
    : std::type_identity<
          Context<D, T, typename Bound::ContextShape, typename Bound::ContextShape>> {};

// Returns the address of `layer_info`, which is defined below.
template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
constexpr const LayerInfo* address_of_info();

// Returns the LayerInfo of the layer L for the inputs In, on the device D and with the scalar T.
template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
constexpr LayerInfo describe_layer() {
  using Bound = BoundLayer<L, In...>;
  using Out = typename Bound::Output;
  using LayerContext = typename ContextOf<D, T, Bound, In...>::type;
  using Functions = std::conditional_t<HasTraits<Bound>, BuiltInLayer<Bound, LayerContext>,
                                       UsersLayer<D, T, L, In...>>;
  constexpr Traits traits = traits_of<Bound>();

  LayerInfo layer{.name = L::name,
                  .output = value_type<typename Bound::Output, T>,
                  .parameters = parameters_of<Bound>(),
                  .traits = traits,
                  .built_in = HasTraits<Bound>,
                  .streams = streams<Bound>()};
  layer.takes_any_activation =
      std::same_as<D, Cpu> && traits.definition.computes == Computes::convolution;
  if constexpr (traits.kind != Kind::identity && traits.kind != Kind::view) {
    layer.forward = Functions::forward;
    layer.backward = Functions::backward;
  }
  if constexpr (has_dynamic_field<List<Out, In...>>) {
    layer.input_shapes = shapes_of<In...>.data();
    layer.size_node = size_node<>;
    if constexpr (HasTraits<Bound> && requires(LayerSizes& sizes) { Bound::sizes(sizes); }) {
      layer.sizes = Bound::sizes;
    }
  }
  if constexpr (traits.padded) {
    layer.find_padded_axes = find_padded_axes<>;
    layer.clear_padding = clear_padding<D, T, typename Nth<sizeof...(In) - 1, In...>::Element>;
  }
  if constexpr (HasTraits<Bound>) {
    layer.arguments = arguments_of_built_in<L>();
    if constexpr (requires { Bound::convolution; }) {
      layer.convolution = &ConvolutionProducts<D, T, Bound::convolution>::erased;
    }
    if constexpr (traits.dropout >= 0 && requires { typename Bound::MaskLayer; }) {
      layer.dropout_mask =
          address_of_info<D, T, typename Bound::MaskLayer, typename Bound::MaskShape>();
    }
    if constexpr (requires(LayerContext context) { Bound::workspace(context); }) {
      layer.workspace = Functions::workspace;
    }
  }
  // Only a Predictor prepares weights, and it always runs on the CPU.
  if constexpr (std::same_as<D, Cpu> && HasTraits<Bound>) {
    if constexpr (requires(LayerContext context, T* to) { Bound::prepare(context, to); }) {
      layer.prepare = Functions::prepare;
    }
    if constexpr (requires { Bound::parameter_use(0); }) {
      layer.parameter_use = Bound::parameter_use;
    } else if constexpr (requires { Bound::template parameter_use<LayerContext>(0); }) {
      layer.parameter_use = Bound::template parameter_use<LayerContext>;
    }
  }
  return layer;
}

// In a fixed-point model, each bound layer is replaced by its InFixedPoint
// (layers/fixed_point.hpp). That keeps the layer's shapes and parameters, has only a forward pass,
// and fuses with nothing. A `Fixed` is not a `concepts::Scalar`, so the ordinary kernels are never
// instantiated for one.
template <concepts::Device D, FixedPoint T, concepts::Layer L, Field... In>
constexpr LayerInfo describe_layer() {
  using Bound = BoundLayer<L, In...>;
  using Forward = InFixedPoint<Bound>;
  LayerInfo layer{.name = L::name,
                  .output = value_type<typename Bound::Output, T>,
                  .parameters = parameters_of<Bound>(),
                  .traits = Forward::traits,
                  .built_in = true};
  if constexpr (Forward::traits.kind == Kind::opaque) {
    layer.forward = BuiltInLayer<Forward, Context<D, T, typename Bound::Output, In...>>::forward;
  }
  return layer;
}

// These are the operations that the planner inserts between layers: a transpose that changes a
// layout, and a sum of two gradients. They read their sizes from the bindings, so one instance
// serves every shape.
template <concepts::Device D, ModelScalar T>
struct InsertedOps {
  static void transpose(const Call& call);
  static void add(const Call& call);
};

template <concepts::Device D, ModelScalar T>
void InsertedOps<D, T>::transpose(const Call& call) {
  const Context<D, T, Shape<>, Shape<>> context{call};
  MatrixKernels<D, T>::transpose(context.queue(), context.input().data(), context.output().data(),
                                 context.batch_size(), call.bindings.rows.at(call.pass.sizes()),
                                 call.bindings.columns.at(call.pass.sizes()));
}

template <concepts::Device D, ModelScalar T>
void InsertedOps<D, T>::add(const Call& call) {
  const Context<D, T, Shape<>, Shape<>, Shape<>> context{call};
  for_each(context.queue(), context.batch_size() * call.bindings.columns.at(call.pass.sizes()),
           AddAndActivate{}, context.output().data(), context.input().data(),
           context.template input<1>().data());
}

template <concepts::Device D, FixedPoint T>
struct InsertedOps<D, T> {
  static void transpose(const Call& call) {
    const Context<D, T, Shape<>, Shape<>> context{call};
    FixedKernels<D, T>::transpose(context.queue(), context.input().data(), context.output().data(),
                                  context.batch_size(), call.bindings.rows.constant,
                                  call.bindings.columns.constant);
  }

  // A fixed-point model has no gradients to sum.
  static constexpr OpFunction add = nullptr;
};

template <concepts::Device D, ModelScalar T, concepts::Layer L, Field... In>
inline constexpr LayerInfo layer_info = describe_layer<D, T, L, In...>();

template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
constexpr const LayerInfo* address_of_info() {
  return &layer_info<D, T, L, In...>;
}

// OpGraphBuilder is the builder that runs when a model is constructed. It only looks up each
// layer's LayerInfo, and leaves all other work to the writer, which is not a template.
template <concepts::Device D, ModelScalar T>
struct OpGraphBuilder {
  using Device = D;
  using Scalar = T;

  OpGraphWriter& writer;

  void allow_branches() { writer.allow_branches(InsertedOps<D, T>::add); }
  template <Field... In>
  void start(Values<In...> /*inputs*/) {
    writer.start(dtype_of<T>, InsertedOps<D, T>::transpose, {value_type<In, T>...});
    if constexpr (has_dynamic_field<List<In...>>) writer.size_inputs();
  }
  template <concepts::Layer L, Field... In>
  std::size_t add(std::span<const std::size_t> sources) {
    if constexpr (sizeof...(In) > 1) allow_branches();
    return writer.append(layer_info<D, T, L, In...>, sources);
  }
  void enter(Printable auto name, const WeightSharing& sharing) { writer.enter(name, sharing); }
  void leave(std::span<const std::size_t> outputs, const ValueType& /*type*/) {
    writer.leave(outputs);
  }
};

// Writes the graph of the network Net, whose inputs are `Start`. A pointer to this function is the
// GraphSource that `build_graph` and `make_plan_set` take.
template <concepts::Layer Net, class Start, concepts::Device D, ModelScalar T>
void write_graph(OpGraphWriter& writer) {
  OpGraphBuilder<D, T> builder{writer};
  builder.start(Start{});
  const auto outputs = lower_network<Net, Start>(builder).ids;
  if constexpr (std::tuple_size_v<decltype(outputs)> > 1) builder.allow_branches();
  writer.finish(outputs);
}

}  // namespace lamina::inline LAMINA_ISA::detail
