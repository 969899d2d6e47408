// Defines what a layer is, and what a built-in layer tells the planner, which is the code that
// orders a network's operations and assigns their memory. docs/extending.md describes the same
// contract for users, and linear.hpp is the simplest full example.
//
// A layer has two halves. The public type, such as `Linear<10>`, is an empty description that does
// not know its input. Besides its `name`, it has these members, which a built-in layer keeps
// private and opens to its friend `PartAccess`:
//
// - `requirements<In...>()` checks the input shapes at compile time.
// - `Bound<In...>` is the "bound layer", which implements the layer for those shapes.
// - `Spelling` is a layer template's own type, from which a checkpoint gets its arguments.
//
// A bound layer has no state either. Its functions are static, and get their tensors from a
// `Context` (context.hpp). Its type mentions neither its neighbours nor its name in the network, so
// compile time grows with the distinct pairs of layer and shape, and not with depth. It has an
// `Output` shape, a list of any `parameters`, `forward` and `backward`. A built-in one also has
// `traits`, and may have these:
//
// - `workspace(context)` returns the bytes of scratch memory that its passes need.
// - `parameter_use(i)` says how `forward` reads parameter i, so that a `Predictor` can hold it in a
//   form that suits that. It may be a template of the context. The default is `plain`.
// - `prepare(context, to)` packs or transforms its weights for the CPU's kernels, and returns the
//   number of scalars in the result. It only counts them if `to` is null. A `Predictor` prepares
//   the weights once, since they do not change.
// - `sizes(LayerSizes&)` gives the sizes that follow from dynamic extents. sizes.hpp explains it.
// - `streams` says whether a streaming `Predictor` may feed it a sequence one time step at a time.
//   The time axis is a sample's first.
// - `convolution` is the Geometry of a convolution, whose kernels `grad` then uses.
// - `MaskLayer` and `MaskShape` are a `Dropout` and its input's shape, with which `grad` draws the
//   mask that the layer applies inside its kernel.
// - `ContextShape` replaces the shapes of the input and the output in the layer's context, so that
//   layers which need only addresses compile one type of context.
// - `Transpose` is the bound layer that maps its output back to its input with the same weight.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/backend/backend.hpp"
#include "lamina/core/access.hpp"
#include "lamina/core/input.hpp"
#include "lamina/core/requirement.hpp"
#include "lamina/layers/parameter.hpp"
#include "lamina/layers/sizes.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class L>
concept HasLayerName = requires {
  { L::name } -> std::convertible_to<std::string_view>;
};

// `HasForward<L>` says whether L has any member called `forward`, by testing whether that name is
// ambiguous in a class that inherits a second one. Trying a call would need the inputs' shapes. A
// final class cannot be tested so, and is assumed to have the member unless it has a name.
struct WithForward {
  static void forward() {}
};
template <class L>
struct WithSecondForward : L, WithForward {};
template <class L>
concept HasForward =
    (std::is_final_v<L> && !HasLayerName<L>) ||
    (std::is_class_v<L> && !std::is_final_v<L> && !requires { &WithSecondForward<L>::forward; });

// A traced layer is a `forward` function that is written with the functions of trace/.
template <class L>
concept TracedLayer = !requires { PartAccess::any_bound<L>(); } && HasForward<L>;

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina::inline LAMINA_ISA::concepts {

/// A layer is a stateless description of one part of a network. The simplest kind is an empty
/// struct with `static auto forward(auto x, ...)`, which Lamina traces and differentiates.
///
/// A layer with kernels of its own has a `name`, optionally a `requirements<Inputs...>()` that
/// checks its input shapes, and a member template `Bound<Inputs...>`. That template gives the
/// `Output` shape, any `parameters`, and static `forward` and `backward` functions. `Sequential`
/// and the other compositions are layers too. Only the `name` of a built-in layer is public.
template <class L>
concept Layer = std::is_empty_v<L> && (detail::HasLayerName<L> || detail::HasForward<L>);

}  // namespace lamina::inline LAMINA_ISA::concepts

namespace lamina::inline LAMINA_ISA::detail {

// A layout is the order of a sample's elements in memory. Each layer asks for one, and the planner
// inserts a transpose between neighbours that differ.
enum class Layout : std::uint8_t {
  // The axes are in PyTorch's order, such as (C, H, W). Users and their layers see only this.
  plain,
  // The first axis is moved to the end, as in (H, W, C).
  channels_last,
  // The layer works element by element, so it takes the layout that its input already has.
  any,
};

// A layer's kind tells the planner whether it may drop the layer or fuse it with a neighbour.
enum class Kind : std::uint8_t {
  // The planner just runs the layer.
  opaque,
  // The layer does nothing, and is always dropped.
  identity,
  // The layer is dropped for inference, as dropout is.
  training_only,
  // The layer is dropped, and its input's memory is read with the new shape.
  view,
  // The layer can be fused into a preceding linear layer, convolution, batch norm or sum.
  activation,
  // The layer is a sum of two inputs. It can be fused into a batch norm, and its inputs share its
  // gradient without a copy.
  add,
  // The layer is a linear layer or a convolution. Its parameters are a weight with the output
  // channel innermost, and then a bias. It can apply a fused activation.
  linear_or_conv,
  // The layer is a batch norm. It can add a residual, apply a fused activation, and add up the two
  // terms of its output's gradient. A Predictor can fold it into the weights before it.
  batch_norm,
  // The layer is a max pool. Its backward pass can apply the derivative of a fused ReLU before it,
  // since only each window's maximum gets a gradient. That ReLU's output then need not be kept.
  max_pool,
  // The node is part of a stream, which owns the memory of its result (generate/incremental/).
  outside,
};

// This names the function that a built-in layer computes. `grad` writes that function out with
// traced functions (trace/layer_rules/), and refuses a layer that names none.
enum class Computes : std::uint8_t {
  unknown,
  // These work element by element. `activation` is the one in `Traits::activation`.
  activation,
  leaky_relu,
  elu,
  gelu,
  tanh_gelu,
  silu,
  softplus,
  dropout,
  sum,
  product,
  // These move elements.
  reshape,
  permute,
  concat,
  // These have weights. A tied linear layer reads the transpose of its weight.
  linear,
  tied_linear,
  convolution,
  transposed_convolution,
  locally_connected,
  embedding,
  position_embedding,
  attention,
  causal_attention,
  // This is the function `scaled_dot_product_attention`, which has no weights.
  scaled_attention,
  // These normalise.
  softmax,
  log_softmax,
  standardize,
  batch_norm,
  layer_norm,
  rms_norm,
  group_norm,
  response_norm,
  response_norm_within_map,
  // These change the size of an image.
  max_pool,
  average_pool,
  nearest_upsample,
  bilinear_upsample,
  aligned_bilinear_upsample,
};

// A ParameterUse says how a forward pass reads a parameter.
enum class ParameterUse : std::uint8_t {
  plain,
  // With these three, it reads `context.packed(i)` instead unless that is null. The parameter is a
  // matrix W, in PyTorch's order, and the layer computes x W^T, computes x W, or looks up rows of
  // W.
  transposed_factor,
  factor,
  table,
  // If `context.prepared()` is not null, the layer reads only what its `prepare` wrote. Outside a
  // convolution, the layer must compute x W^T. A Predictor may then quantise W, and the layer reads
  // `context.packed(i)` instead.
  prepared,
};

// A Definition says what a layer computes, and gives the settings that its shapes do not show.
struct Definition {
  Computes computes = Computes::unknown;
  // This axis is counted from 0 within a sample.
  int axis = 0;
  // This is a number of groups or heads, a window's size, or an embedding's padding token.
  Index number = 0;
  // These have the meanings of the layer's options. The slope of a LeakyReLU is `alpha`.
  double alpha = 0;
  double beta = 0;
  double offset = 0;
  double threshold = 0;
  // This is the window of a pool or of a locally connected layer.
  const Geometry* geometry = nullptr;
};

// Traits are what a built-in bound layer tells the planner about itself. The defaults are safe for
// any layer, and are what a user's layer gets. Counts per sample take each dynamic extent as 1.
struct Traits {
  Kind kind = Kind::opaque;
  Layout layout = Layout::plain;
  // If the layer is a fusable activation, this says which.
  Activation activation = Activation::none;
  // These say whether the backward pass reads the layer's input and its output.
  bool keeps_input = true;
  bool keeps_output = true;
  // This is true if each pass may write its result over an operand of the same size.
  bool in_place = false;
  // This is true if the layer can report a device-side error (device_error.hpp).
  bool reports = false;
  // In training, the forward pass saves this many scalars and bytes per sample for the backward
  // pass. They share one buffer, which starts with the scalars.
  Index saved_scalars = 0;
  Index saved_bytes = 0;
  // A layer with a fused ReLU can save a mask of where that gave zero, in place of its
  // output. This is the mask's size in scalars per sample, or 0 if the layer has none.
  Index relu_mask_scalars = 0;
  // The forward pass leaves this many scalars for the backward pass, whatever the batch size.
  Index statistics = 0;
  // The layer keeps this many scalars of state between the calls of a streaming Predictor.
  Index carried_scalars = 0;
  // In distributed training, each of the layer's passes all-reduces this many numbers.
  Index all_reduce_count = 0;
  // This is the layer's initial dropout rate, or negative if it has no dropout.
  double dropout = -1;
  // A norm states its eps here, for `grad`, and so that a batch norm can be folded into the weights
  // before it.
  double eps = 0;
  // This counts the floating-point operations of the forward pass for one sample.
  Index flops = 0;
  // This is true if the last input, a mask or a length, says which time steps of the input before
  // it are padding.
  bool padded = false;
  // If the layer reorders axes, axis i of its output is axis `permutation[i]` of its input.
  std::span<const int> permutation{};
  Definition definition{};
};

constexpr LayerCounts counts_of(const Traits& traits) {
  return {traits.saved_scalars, traits.saved_bytes, traits.relu_mask_scalars, traits.flops};
}

// Holds if `L::Bound<In...>` is a valid type.
template <class L, class... In>
concept Binds = requires(L* layer, In*... inputs) { PartAccess::bound(layer, inputs...); };

// Names `L::Bound<In...>`, even where that is private.
template <class L, class... In>
using BoundLayer =
    typename decltype(PartAccess::bound(std::declval<L*>(), std::declval<In*>()...))::type;

// Holds for the built-in bound layers, which get the full `Context`. It tests the type of `traits`,
// because a user's layer may have an unrelated member of that name.
template <class Bound>
concept HasTraits = std::same_as<decltype(Bound::traits), const Traits>;

template <class Bound>
constexpr Traits traits_of() {
  if constexpr (HasTraits<Bound>) {
    return Bound::traits;
  } else {
    return {};
  }
}

// Returns one extent of a shape, or 1 if the shape has no such axis. A missing axis is allowed
// because all of a layer's requirements are evaluated, even for an input of the wrong rank.
template <concepts::Shape S>
constexpr Index extent_of(int axis) {
  return to_size(axis) < S::extents.size() ? S::extents[to_size(axis)] : 1;
}

template <concepts::Shape S, Index Last, std::size_t... Axes>
constexpr auto with_last_extent(std::index_sequence<Axes...> /*leading*/) {
  return Shape<extent_of<S>(Axes)..., Last>{};
}

// This is the shape `S` with its last extent replaced by `Last`.
template <concepts::Shape S, Index Last>
using WithLastExtent = decltype(with_last_extent<S, Last>(std::make_index_sequence<S::rank - 1>{}));

// Treats a view's elements as a row-major matrix with this many columns.
template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
Matrix<T> as_matrix(View<S, D, T> view, Index columns) {
  return {view.data(), view.size() / columns, columns};
}

// Returns the number of elements in one sample of a batch, which need not have any samples.
template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
Index sample_size(View<S, D, T> batch) {
  return slices_along(batch.extents(), 0).inner;
}

// Returns the role of a parameter that an option such as `NoBias` can switch off.
constexpr Parameter::Role trained_if(bool wanted) {
  return wanted ? Parameter::Role::trained : Parameter::Role::absent;
}

}  // namespace lamina::inline LAMINA_ISA::detail
