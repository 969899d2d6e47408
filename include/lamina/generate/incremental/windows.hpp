// Says which positions of its operands a value needs, given the positions that are needed of it.
// A model is refused here if that would include a position that has not been fed yet, or if a later
// position could change an earlier one. whole_graph.hpp explains the words "time" and "varies".
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lamina/generate/incremental/causality.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// This says how many of the latest positions a window has: one, those that are new, or all.
enum class Span : std::uint8_t { none, last, fresh, all };

// A Window is the positions from `L - span + low` up to `L + high` of a time axis.
struct Window {
  Span span = Span::none;
  Index low = 0;
  Index high = 0;
  // The axis has `L + extra` positions, as it does after padding.
  Index extra = 0;
  // If a reshape has merged time with later axes, each position is this many elements of the axis.
  Index inner = 1;

  bool operator==(const Window&) const = default;
};

// A Part is a piece of a value. It has a window on each time axis, and all of every other axis.
struct Part {
  std::array<Window, max_axes> windows{};
  // The positions before 0 are padding, and hold this number.
  double fill = 0;

  Window& operator[](int axis) { return windows[to_size(axis)]; }
  const Window& operator[](int axis) const { return windows[to_size(axis)]; }
  bool operator==(const Part& other) const {
    return windows == other.windows &&
           std::bit_cast<std::uint64_t>(fill) == std::bit_cast<std::uint64_t>(other.fill);
  }
};

template <int... Lazy>
class WindowRules {
 public:
  static constexpr std::string_view looks_ahead = "looks ahead";

  explicit WindowRules(const WholeGraph<Lazy...>& whole) : whole_(whole) {}

  // Returns what is needed of operand number `i` to compute a part of `value`. If the part leaves
  // positions to come, `blame` is the latest slice on the way here that moved it forwards.
  Part operand_part(std::size_t value, const Part& part, std::size_t i, std::size_t blame) {
    const std::size_t operand = whole_.operands_of(value)[i];
    const bool has_time = whole_.time_axes(value) != 0;
    if (has_time && whole_.is_summary(operand)) {
      whole_.refuse(whole_.summary_behind(operand),
                    "looks ahead: every position reads its result, which later ones change");
    }
    Part needed;
    const Extents extents = whole_.terms[operand].extents;
    for (int axis = 0; axis < extents.rank; ++axis) {
      if (!whole_.is_time(extents[axis])) continue;
      const Use use{value, part, i, operand, axis};
      needed[axis] = whole_.is_layer(value) ? for_layer(use) : for_function(use, needed.fill);
      if (needed[axis].high > needed[axis].extra) whole_.refuse(blame, looks_ahead);
    }
    return needed;
  }

  // Returns how many more positions than L an axis has. Throws unless that is a constant.
  Index extra_of(std::size_t value, int axis, std::size_t blame) const {
    const SymInt extra = whole_.terms[value].extents[axis] - whole_.length;
    if (!extra.is_static())
      whole_.refuse(blame, "changes the number or the order of the positions");
    return extra.constant;
  }

  // Returns the number of elements that an axis has for each position of its window.
  SymInt per_position(const SymInt& extent, const Window& window) const {
    return whole_.graph.symbols->with_length(extent, 0, 1 - window.extra);
  }

  bool is_recurrent(std::size_t value) const {
    return whole_.is_layer(value) && layer_of(value).traits.carried_scalars > 0 &&
           contains(whole_.time_axes(whole_.operands_of(value)[0]), 1);
  }

 private:
  // This is one time axis of one operand of a value.
  struct Use {
    std::size_t value;
    const Part& part;
    std::size_t number;
    std::size_t operand;
    int axis;
  };

  const LayerInfo& layer_of(std::size_t value) const {
    return *whole_.graph.producer_of(value).layer;
  }

  Window all_of(const Use& use) const {
    const Index extra = extra_of(use.operand, use.axis, use.value);
    return {.span = Span::all, .high = extra, .extra = extra};
  }

  // The value reads every position along the axis. That is right if it has no time axis itself, or
  // if later positions are `hidden` from earlier ones.
  Window mixed(const Use& use, bool hidden, std::string_view problem = looks_ahead) const {
    if (!hidden && whole_.time_axes(use.value) != 0) whole_.refuse(use.value, problem);
    return all_of(use);
  }

  // Returns the bounds of the elements of `value` whose position along `key` is later than that
  // along its other time axis.
  Bounds above_diagonal(std::size_t value, int key) {
    const AxisSet others = whole_.time_axes(value) & ~only_axis(key);
    const int query = std::countr_zero(others);
    const Extents extents = whole_.terms[value].extents;
    if (!std::has_single_bit(others) || extents[query] != whole_.length ||
        extents[key] != whole_.length) {
      return {};
    }
    const Bounds later = causality_.above_diagonal(value, query, key);
    // A finite score is hidden only by comparison with a higher one. If the first query's own key
    // is hidden too, it has none, and its softmax gives weight to every later key.
    const bool is_relative = later.is_hidden() && later.range().high > -Bounds::infinity;
    return is_relative && diagonal_.above_diagonal(value, query, key).is_hidden() ? Bounds{}
                                                                                  : later;
  }

  Window for_layer(const Use& use) {
    if (layer_of(use.value).traits.definition.computes == Computes::scaled_attention) {
      return for_attention(use);
    }
    if (!is_recurrent(use.value)) return same(use, use.axis);
    const OpNode& node = whole_.graph.producer_of(use.value);
    if (node.sources.size() > 1) whole_.refuse(use.value, "takes lengths");
    if (node.type.rows != SymInt::batch() || extra_of(use.operand, 1, use.value) != 0) {
      whole_.refuse(use.value, "does not run along the input's own positions");
    }
    return {.span = Span::fresh};
  }

  // The queries, keys and values are (batch, length, heads, width), and the mask is (batch, heads,
  // queries, keys).
  Window for_attention(const Use& use) {
    const bool is_mask = use.number == 3;
    const int key_axis = is_mask ? 3 : 1;
    const bool is_causal = whole_.graph.producer_of(use.value).attention.causal;
    const std::vector<std::size_t> operands = whole_.operands_of(use.value);
    if (use.axis == 0) return same(use, 0);
    if (use.axis == (is_mask ? 2 : 1) && (use.number == 0 || is_mask)) {
      if (is_causal &&
          whole_.terms[operands[1]].extents[1] != whole_.terms[operands[0]].extents[1]) {
        whole_.refuse(use.value, "is causal over keys of another length than its queries");
      }
      // The kernel takes the queries to be the last of the keys' positions.
      if (is_causal && use.part[1].high != use.part[1].extra) {
        whole_.refuse(use.value, "is cut short both before and after it attends");
      }
      return same(use, 1);
    }
    if (use.number == 0 || use.axis != key_axis) whole_.refuse(use.value, looks_ahead);
    bool hidden = is_causal && use.part[1].span != Span::none;
    if (!hidden && operands.size() == 4) {
      const Bounds mask = above_diagonal(operands[3], 3);
      const bool is_real = whole_.terms[operands[3]].type == ElementType::real;
      hidden = is_real ? mask.is_hidden() : mask.is_zero();
    }
    return mixed(use, hidden,
                 "looks ahead. Make it causal, or compute its mask with tril or positions");
  }

  // Returns the window of the axis of the value whose positions are those of the operand's axis.
  Window same(const Use& use, int axis) const {
    if (use.part[axis].span == Span::none) whole_.refuse(use.value, looks_ahead);
    return use.part[axis];
  }

  Window for_function(const Use& use, double& fill) {
    const TermData term = whole_.terms[use.value];
    const int axis = use.axis;
    const bool along = axis == term.with.axis;
    switch (term.primitive) {
      case Primitive::reshape:
        fill = use.part.fill;
        return for_reshape(use, term.extents);
      case Primitive::permute:
        fill = use.part.fill;
        return same(use, inverse(term.with.order)[axis]);
      case Primitive::slice:
        return along ? for_slice(use, term) : same(use, axis);
      case Primitive::insert:
        return along ? for_padding(use, term, fill) : same(use, axis);
      case Primitive::reduce:
        return contains(term.with.axes, axis) ? for_reduction(use, term) : same(use, axis);
      case Primitive::cumsum:
        return along ? mixed(use, true) : same(use, axis);
      case Primitive::softmax:
      case Primitive::log_softmax:
        return along ? mixed(use, above_diagonal(use.operand, axis).is_hidden()) : same(use, axis);
      case Primitive::gather:
        return along && use.number == 0 ? mixed(use, false) : same(use, axis);
      case Primitive::scatter_add:
        return along ? mixed(use, false) : same(use, axis);
      case Primitive::matmul:
        return for_product(use, term.extents.rank - 1);
      default:
        return same(use, axis);
    }
  }

  // Zeros change no sum, and hidden scores no maximum.
  Window for_reduction(const Use& use, const TermData& term) {
    const Bounds later = above_diagonal(use.operand, use.axis);
    const ReductionOp op = term.with.reduction;
    return mixed(use, op == ReductionOp::sum ? later.is_zero()
                                             : op == ReductionOp::max && later.is_hidden());
  }

  Window for_product(const Use& use, int last) {
    if (use.axis != (use.number == 0 ? last : last - 1)) return same(use, use.axis);
    const std::vector<std::size_t> operands = whole_.operands_of(use.value);
    const bool one_time_axis = std::has_single_bit(whole_.time_axes(use.value));
    return mixed(use, one_time_axis && (above_diagonal(operands[0], last).is_zero() ||
                                        above_diagonal(operands[1], last - 1).is_zero()));
  }

  Window for_slice(const Use& use, const TermData& term) const {
    Window window = all_of(use);
    if (use.part[use.axis].span == Span::none) {
      if (term.with.start == whole_.length + window.extra - 1 && term.extents[use.axis] == 1 &&
          whole_.time_axes(use.value) == 0) {
        return {Span::last, window.extra, window.extra, window.extra};
      }
      return mixed(use, false);
    }
    extra_of(use.value, use.axis, use.value);
    if (term.with.step != 1 || !term.with.start.is_static()) whole_.refuse(use.value, looks_ahead);
    window.span = use.part[use.axis].span;
    window.low = use.part[use.axis].low + term.with.start.constant;
    window.high = use.part[use.axis].high + term.with.start.constant;
    return window;
  }

  // Along time, an insert can only be padding with a constant. Its base is then never read.
  Window for_padding(const Use& use, const TermData& term, double& fill) const {
    const Term base{&whole_.terms, whole_.operands_of(use.value)[0]};
    if (base.primitive() != Primitive::constant || !term.with.start.is_static() ||
        term.with.step != 1) {
      whole_.refuse(use.value, "puts something other than constant padding beside the positions");
    }
    Window window = same(use, use.axis);
    if (use.number == 0) return {window.span, window.extra, window.extra, window.extra};
    window.extra = extra_of(use.operand, use.axis, use.value);
    window.low -= term.with.start.constant;
    window.high -= term.with.start.constant;
    if (window.low < 0) {
      fill = term.type == ElementType::real ? number_in(base)
                                            : static_cast<double>(base.data().with.number);
    }
    return window;
  }

  // The time axes keep their order, and each must keep the distance between its positions.
  Window for_reshape(const Use& use, const Extents& to) const {
    const Extents from = whole_.terms[use.operand].extents;
    const int earlier = std::popcount(whole_.time_axes(use.operand) & all_axes(use.axis));
    AxisSet candidates = whole_.time_axes(use.value);
    for (int i = 0; i < earlier; ++i) candidates &= candidates - 1;
    if (candidates != 0) {
      const int axis = std::countr_zero(candidates);
      Window window = use.part[axis];
      const SymInt stride = product(to, axis + 1) * window.inner;
      const SymInt after = product(from, use.axis + 1);
      window.inner =
          (std::max)(Index{1}, Index{std::llround(stride.estimate() / after.estimate())});
      const SymInt each = per_position(from[use.axis], window);
      if (after * window.inner == stride && !whole_.is_time(each) &&
          each * (whole_.length + window.extra) == from[use.axis] &&
          floor_divide(each, window.inner) * window.inner == each) {
        return window;
      }
    }
    whole_.refuse(use.value, "changes the number or the order of the positions");
  }

  const WholeGraph<Lazy...>& whole_;
  Causality<Lazy...> causality_{whole_, /*on_diagonal=*/false};
  Causality<Lazy...> diagonal_{whole_, /*on_diagonal=*/true};
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
