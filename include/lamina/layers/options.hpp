// Defines the named options that follow a layer's own template arguments in any order, as in
// `Conv2d<8, 3, Stride<2>, NoBias>`. Each option is a type that carries a kind and a value, and a
// layer reads its options through `OptionList`. An option that only one family of layers takes is
// defined with that family.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "lamina/core/shape.hpp"

namespace lamina {

/// An extent is the size of a kernel, stride or padding. It is either one number for both axes, or
/// a height and a width, as in `Extent{2, 3}`.
struct Extent {
  Index height;
  Index width;

  /// Uses the same number for the height and the width.
  constexpr Extent(Index both) : height(both), width(both) {}
  constexpr Extent(Index vertical, Index horizontal) : height(vertical), width(horizontal) {}
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

constexpr bool at_least(Extent extent, Index least) {
  return extent.height >= least && extent.width >= least;
}

// Wraps a real number so that it can be a template argument, as in `Dropout<0.25>`. Not every
// supported compiler allows a bare double there.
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
  max_length,
  exclude_padding,
  count,
};

// These are the names under which checkpoints store the options, in the order of OptionKind.
// Changing one would stop existing checkpoints from resuming.
inline constexpr std::array<std::string_view, 29> stored_option_names{
    "stride",     "padding",       "dilation",      "groups",         "output_padding",
    "ceil_mode",  "no_bias",       "eps",           "momentum",       "no_affine",
    "dim",        "bilinear",      "align_corners", "alpha",          "beta",
    "offset",     "within_map",    "threshold",     "approximate",    "padding_idx",
    "num_layers", "bidirectional", "last_step",     "dropout",        "causal",
    "norm_first", "activation",    "max_length",    "exclude_padding"};
static_assert(stored_option_names.size() == static_cast<std::size_t>(OptionKind::count) &&
                  !stored_option_names.back().empty(),
              "every OptionKind needs a stored name");

constexpr std::string_view stored_name(OptionKind kind) {
  return stored_option_names[static_cast<std::size_t>(kind)];
}

// Every option derives from this, which tells it from a type that was passed by mistake.
struct AnyOption {};

template <OptionKind Kind, auto Value>
class Option : public AnyOption {
  template <class...>
  friend struct OptionList;
  friend struct Arguments;

  static constexpr OptionKind kind = Kind;
  static constexpr auto value = Value;
};

// Answers questions, at compile time, about the options that a layer was given.
template <class... Given>
struct OptionList {
  static constexpr bool has([[maybe_unused]] OptionKind kind) {
    return (is_kind<Given>(kind) || ...);
  }

  // Returns whether every given option is of one of the `known` kinds, and no kind is repeated.
  static constexpr bool only(std::initializer_list<OptionKind> known) {
    std::size_t found = 0;
    for (const OptionKind kind : known) found += has(kind) ? 1U : 0U;
    return found == sizeof...(Given);
  }

  // Returns the value of the option of this kind, or the default `value` if none was given.
  template <OptionKind Kind, class Value>
  static constexpr Value get(Value value) {
    (overwrite_if_kind<Kind, Given>(value), ...);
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
  static constexpr void overwrite_if_kind([[maybe_unused]] Value& value) {
    if constexpr (is_kind<T>(Kind)) value = T::value;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Sets how far the window of a convolution or pool moves from one output to the next.
template <Extent Step>
struct Stride : detail::Option<detail::OptionKind::stride, Step> {};

/// Sets how many rows and columns are added on each side of the input. They hold zeros, or minus
/// infinity for a max pool.
template <Extent Border>
struct Padding : detail::Option<detail::OptionKind::padding, Border> {};

/// Leaves out the layer's bias.
struct NoBias : detail::Option<detail::OptionKind::no_bias, true> {};

/// Sets the small number that a normalisation adds to the variance.
template <detail::Real Value>
struct Eps : detail::Option<detail::OptionKind::eps, Value> {};

/// Sets the weight of each new batch in a batch norm's running statistics.
template <detail::Real Value>
struct Momentum : detail::Option<detail::OptionKind::momentum, Value> {};

/// Sets the rate of the dropout that is inside a layer, such as `LSTM` or `MultiheadAttention`.
template <detail::Real Value>
struct DropoutRate : detail::Option<detail::OptionKind::dropout, Value> {};

/// Chooses an axis, counted as in PyTorch: 0 is the batch, 1 is a sample's first axis and -1 is its
/// last.
template <int Axis>
struct Dim : detail::Option<detail::OptionKind::dim, Axis> {};

}  // namespace lamina
