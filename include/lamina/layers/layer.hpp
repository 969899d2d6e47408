// The contract between a layer and the rest of the library. docs/extending.md describes it.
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

namespace lamina::inline LAMINA_ISA::concepts {

/// A stateless description with a `name`, any `requirements<Inputs...>()`, and a member template
/// `Bound<Inputs...>`, which gives an `Output`, any `parameters`, and static `forward` and
/// `backward` functions. `Sequential` and the other compositions are layers too. Of a built-in
/// layer, only the `name` is public.
template <class L>
concept Layer = std::is_empty_v<L> && requires {
  { L::name } -> std::convertible_to<std::string_view>;
};

}  // namespace lamina::inline LAMINA_ISA::concepts

namespace lamina::inline LAMINA_ISA::detail {

// The order of a sample's elements in memory.
enum class Layout : std::uint8_t {
  plain,          // PyTorch's
  channels_last,  // the first axis moved to the end
  any,            // whichever the input has: the layer works element by element
};

// What the planner may do with a step, besides running it.
enum class Kind : std::uint8_t {
  opaque,
  identity,       // drop it
  training_only,  // drop it for inference
  view,           // drop it, and give its input's memory a new shape
  activation,     // fuse it into a product, a batch norm or an add
  add,            // fuse it into a batch norm, and pass its gradient on without a copy
  product,        // weights with the output channel innermost, then a bias; fuses an activation
  batch_norm,     // fuses a residual, an activation and a sum of gradients; folds into a product
  max_pool,       // undoes a fused ReLU before it, since only its winners have gradients
};

// What a built-in layer tells the planner. The defaults are safe for any layer.
struct Traits {
  Kind kind = Kind::opaque;
  Layout layout = Layout::plain;
  Activation activation = Activation::none;  // that the layer is
  bool keeps_input = true;                   // for the backward pass
  bool keeps_output = true;
  bool in_place = false;    // whether each pass may write over what it reads, if that is as large
  bool reports = false;     // whether it calls context.report
  Index saved_scalars = 0;  // for each sample, from forward to backward; only in training
  Index saved_bytes = 0;    // the same, for a layer that saves bytes instead
  Index signs = 0;  // scalars that it saves instead of its output, on the CPU, if a ReLU is fused
  Index statistics = 0;       // scalars for the whole batch, from forward to backward
  Index carried_scalars = 0;  // from one call of a streaming Predictor to the next
  Index exchanged = 0;        // numbers that it adds up with its peers, in each pass
  double dropout = -1;        // the rate that it starts with, if it has one
  double eps = 0;             // of a batch norm
  Index flops = 0;            // of one sample's forward pass
  bool padded = false;        // whether its second input says which steps of the first are padding
  // The input's axis that each of the output's is, if they move.
  std::span<const int> permutation{};
  Index standardized_run = 0;  // of a Standardize: the consecutive elements that have one mean
};

template <class L, class... In>
concept Binds = requires(L* layer, In*... inputs) { PartAccess::bound(layer, inputs...); };

template <class L, class... In>
using BoundLayer =
    typename decltype(PartAccess::bound(std::declval<L*>(), std::declval<In*>()...))::type;

// Whether a bound layer is the library's. A user's may have a member of that name too.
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

// One extent of a shape, or 1 if it has no such axis. A layer's requirements are all evaluated,
// even for an input of the wrong rank.
template <concepts::Shape S>
constexpr Index extent_of(int axis) {
  return axis >= 0 && axis < S::rank ? S::extents[to_size(axis)] : 1;
}

template <concepts::StaticShape S, Index Last, std::size_t... Axes>
constexpr auto ending_in(std::index_sequence<Axes...> /*leading*/) {
  return Shape<extent_of<S>(Axes)..., Last>{};
}

template <concepts::StaticShape S, Index Last>
using WithLastExtent = decltype(ending_in<S, Last>(std::make_index_sequence<S::rank - 1>{}));

// A view's elements as rows of this many columns.
template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
Matrix<T> as_matrix(View<S, D, T> view, Index columns) {
  return {view.data(), view.size() / columns, columns};
}

// The role of a parameter that an option can switch off.
constexpr Parameter::Role trained_if(bool wanted) {
  return wanted ? Parameter::Role::trained : Parameter::Role::absent;
}

}  // namespace lamina::inline LAMINA_ISA::detail
