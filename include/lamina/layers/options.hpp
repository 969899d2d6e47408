// The named options of layers. They go in any order after a layer's own arguments.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "lamina/core/shape.hpp"

namespace lamina {

/// A kernel, stride or padding: one number for both axes, or a height and a width.
struct Extent {
  Index height;
  Index width;

  /// A square.
  constexpr Extent(Index both) : height(both), width(both) {}
  constexpr Extent(Index vertical, Index horizontal) : height(vertical), width(horizontal) {}
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

constexpr bool at_least(Extent extent, Index least) {
  return extent.height >= least && extent.width >= least;
}

// A real number as a template argument, which not every compiler allows a bare double to be.
struct Real {
  double value;

  constexpr Real(double number) : value(number) {}
};

// Identifies an option, whatever its value. Add a new kind just before `count`, and its name at the
// end of `stored_option_names`.
enum class OptionKind : std::uint8_t {
  stride,
  padding,
  dilation,
  groups,
  output_padding,
  ceil_mode,
  no_bias,
  eps,
  momentum,
  no_affine,
  dim,
  mode,
  align_corners,
  alpha,
  beta,
  offset,
  within_map,
  threshold,
  approximate,
  padding_idx,
  num_layers,
  bidirectional,
  last_step,
  dropout,
  causal,
  norm_first,
  activation,
  count,
};

// These are the names under which checkpoints store the options, in the order of OptionKind.
// Changing one would stop existing checkpoints from resuming.
inline constexpr std::array<std::string_view, 27> stored_option_names{
    "stride",     "padding",       "dilation",      "groups",      "output_padding",
    "ceil_mode",  "no_bias",       "eps",           "momentum",    "no_affine",
    "dim",        "bilinear",      "align_corners", "alpha",       "beta",
    "offset",     "within_map",    "threshold",     "approximate", "padding_idx",
    "num_layers", "bidirectional", "last_step",     "dropout",     "causal",
    "norm_first", "activation"};
static_assert(stored_option_names.size() == static_cast<std::size_t>(OptionKind::count) &&
                  !stored_option_names.back().empty(),
              "every OptionKind needs a stored name");

constexpr std::string_view stored_name(OptionKind kind) {
  return stored_option_names[static_cast<std::size_t>(kind)];
}

struct AnyOption {};

template <OptionKind Kind, auto Value>
class Option : public AnyOption {
  template <class...>
  friend struct OptionList;
  friend struct Arguments;

  static constexpr OptionKind kind = Kind;
  static constexpr auto value = Value;
};

// The options that a layer was given.
template <class... Given>
struct OptionList {
  static constexpr bool has([[maybe_unused]] OptionKind kind) {
    return (is_kind<Given>(kind) || ...);
  }

  // Whether each is of one of these kinds, and no kind comes twice.
  static constexpr bool only(std::initializer_list<OptionKind> known) {
    std::size_t found = 0;
    for (const OptionKind kind : known) found += has(kind) ? 1U : 0U;
    return found == sizeof...(Given);
  }

  // The value of the option of this kind, or else `value`.
  template <OptionKind Kind, class Value>
  static constexpr Value get(Value value) {
    (take<Kind, Given>(value), ...);
    return value;
  }

 private:
  template <class T>
  static constexpr bool is_kind([[maybe_unused]] OptionKind kind) {
    if constexpr (std::is_base_of_v<AnyOption, T>) {
      return T::kind == kind;
    } else {
      return false;
    }
  }

  template <OptionKind Kind, class T, class Value>
  static constexpr void take([[maybe_unused]] Value& value) {
    if constexpr (is_kind<T>(Kind)) value = T::value;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// How far a window moves between outputs.
template <Extent Step>
struct Stride : detail::Option<detail::OptionKind::stride, Step> {};

/// How much is added on each side of the input: zeros, or for a max pool, minus infinity.
template <Extent Border>
struct Padding : detail::Option<detail::OptionKind::padding, Border> {};

/// Leaves out the bias.
struct NoBias : detail::Option<detail::OptionKind::no_bias, true> {};

/// What a normalisation adds to the variance.
template <detail::Real Value>
struct Eps : detail::Option<detail::OptionKind::eps, Value> {};

/// The weight of each new batch in running statistics.
template <detail::Real Value>
struct Momentum : detail::Option<detail::OptionKind::momentum, Value> {};

/// The rate of the dropout inside a layer.
template <detail::Real Value>
struct DropoutRate : detail::Option<detail::OptionKind::dropout, Value> {};

/// An axis, counted as in PyTorch: 0 is the batch, 1 is a sample's first axis and -1 is its last.
template <int Axis>
struct Dim : detail::Option<detail::OptionKind::dim, Axis> {};

}  // namespace lamina
