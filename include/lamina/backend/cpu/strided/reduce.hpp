// Implements the CPU's reductions of an `Expression`, and its cumulative sums.
//
// A sum adds short runs of elements in SIMD vectors, and adds the runs' totals in a double. A long
// slice is cut into segments, which threads reduce separately and whose results are merged in
// order. The runs and the segments depend only on the slice's length and on whether it is
// contiguous, so a result depends neither on the thread count nor on the other slices.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lamina/backend/cpu/strided/element_window.hpp"
#include "lamina/backend/cpu/strided/thin_gemm.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Reduces an expression whose elements have the type `V`, which is `T` or a 64-bit integer.
template <concepts::Scalar T, SlotValue V>
class StridedReduction {
  using P = Packet<T>;
  using Total = std::conditional_t<std::integral<V>, V, double>;
  using State = Reduced<Total>;

 public:
  // Takes the scratch memory from the queue.
  explicit StridedReduction(Queue<Cpu>& queue)
      : queue_(queue),
        evaluators_(queue.workspace, queue.threads, Evaluator<T>::scratch_bytes),
        runs_(queue.workspace, queue.threads, strip + P::size),
        states_(queue.workspace, queue.threads, strip),
        partials_(queue.workspace.take<State>(most_partials)) {}

  LAMINA_ONE_COPY void run(const Expression& expression, ReductionOp op, const AxisSlices& slices,
                           void* out) {
    op_ = op;
    slices_ = slices;
    out_ = out;
    if (slices.length == 0) {
      for (Index i = 0; i < slices.outer * slices.inner; ++i) finish(State::start(op), i);
    }
    if (slices.outer * slices.length * slices.inner == 0) return;
    const Index least = slices.inner == 1 ? 16 * tile_elements : 2 * tile_elements;
    if (slices.length >= 2 * least) segments_ = (std::min)(most_segments, slices.length / least);
    strips_ = divide_up(slices.inner, strip);
    const Index width = (std::min)(slices.inner, strip);
    const Index cost = slices.length * width * cost_of_element(*expression.program);

    // A group is a strip of adjacent slices. The partial results limit how many are done at once.
    const Index groups = slices.outer * strips_;
    const Index at_once = segments_ == 1 ? groups : most_partials / (segments_ * width);
    for (Index first = 0; first < groups; first += at_once) {
      const Index count = (std::min)(at_once, groups - first);
      parallel_for(queue_, count * segments_, cost / segments_, [&](Range tasks, Index part) {
        ElementWindow<T> window{expression, evaluators_[part]};
        if constexpr (std::same_as<V, T>) {
          if (op == ReductionOp::sum && slices.inner == 1 && slices.length <= short_row) {
            return sum_short_rows(window, tasks);
          }
        }
        reduce_segments(window, first, tasks, part);
      });
      for (Index i = 0; segments_ > 1 && i < count; ++i) {
        merge_segments(first + i, partials_ + i * segments_ * width);
      }
    }
  }

 private:
  // This many adjacent slices are reduced together.
  static constexpr Index strip = 512;
  // This many elements of a strided slice are added before their sum is added to the double.
  static constexpr Index run_rows = 32;
  // Rows of up to this length are summed together, one for each lane of a SIMD vector.
  static constexpr Index short_row = 64;
  static constexpr Index most_segments = 32;
  static constexpr Index most_partials = most_segments * strip;

  void finish(State state, Index slice) const { state.template store<T>(op_, out_, slice); }
  bool is_vectorised() const { return std::same_as<V, T> && op_ != ReductionOp::argmax; }

  // Returns the slices of a group, as positions in the output.
  Range slices_of(Index group) const {
    if (strips_ == 1) return {group * slices_.inner, (group + 1) * slices_.inner};
    const Range columns = piece_of(slices_.inner, group % strips_, strip);
    const Index before = group / strips_ * slices_.inner;
    return {before + columns.begin, before + columns.end};
  }

  void sum_short_rows(ElementWindow<T>& window, Range rows) const {
    const Index length = slices_.length;
    for (Index row = rows.begin; row < rows.end; row += P::size) {
      const Index count = (std::min)(P::size, rows.end - row);
      const T* x = window.template read<T>(row * length, count * length, rows.end * length);
      const P sums = sum_each_row<T>({x, count, length}, nullptr);
      T* to = static_cast<T*>(out_) + row;
      count == P::size ? sums.store(to) : sums.store(to, count);
    }
  }

  // Each task is one segment of one group, and task 0 belongs to `first_group`.
  void reduce_segments(ElementWindow<T>& window, Index first_group, Range tasks, Index part) const {
    const auto [outer, length, inner] = slices_;
    const bool split = segments_ > 1;
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index group = first_group + (split ? task / segments_ : task);
      const Range rows = split ? share_of(length, task % segments_, segments_) : Range{0, length};
      const Range mine = slices_of(group);
      const Index above = strips_ == 1 ? group : group / strips_;
      const Index first = above * (length - 1) * inner + mine.begin;
      const Index limit = split ? above * length * inner + rows.end * inner
                                : (first_group + tasks.end) * length * inner;
      State* states = split ? partials_ + task * (std::min)(inner, strip) : states_[part];
      if (inner == 1) {
        *states = reduce_contiguous(window, first, rows, limit);
      } else if (reduce_strided(window, {first, rows, mine, limit}, runs_[part], states)) {
        continue;
      }
      for (Index i = 0; !split && i < mine.size(); ++i) finish(states[i], mine.begin + i);
    }
  }

  LAMINA_NOINLINE void merge_segments(Index group, const State* partials) const {
    const Range mine = slices_of(group);
    const Index width = (std::min)(slices_.inner, strip);
    for (Index i = 0; i < mine.size(); ++i) {
      State state = partials[i];
      for (Index n = 1; n < segments_; ++n) state = state.merge(op_, partials[n * width + i]);
      finish(state, mine.begin + i);
    }
  }

  State reduce_contiguous(ElementWindow<T>& window, Index first, Range rows, Index limit) const {
    State state = State::start(op_);
    for (Index row = rows.begin; row < rows.end; row += tile_elements) {
      const Index count = (std::min)(tile_elements, rows.end - row);
      const V* x = window.template read<V>(first + row, count, limit);
      Index i = 0;
      if constexpr (std::same_as<V, T>) {
        if (count >= P::size) {
          i = count - count % P::size;
          State piece{reduce_packets(x, i), row};
          if (op_ == ReductionOp::argmax && state.merge(op_, piece).position == row) {
            const auto wanted = [&](T y) { return y == piece.value || !equal(y, y); };
            piece.position += std::find_if(x, x + i, wanted) - x;
          }
          state = state.merge(op_, piece);
        }
      }
      for (; i < count; ++i) state = state.merge(op_, State{x[i], row + i});
    }
    return state;
  }

  LAMINA_INLINE P combine(P a, P b) const {
    if (op_ == ReductionOp::sum) return a + b;
    return unless_nan(b, op_ == ReductionOp::min ? minimum(a, b) : maximum(a, b));
  }

  // Reduces a whole number of SIMD vectors. For `argmax`, it returns the maximum.
  double reduce_packets(const T* x, Index count) const {
    if (op_ == ReductionOp::sum) {
      return sum_packets<T>(count, [&](Index i, auto lanes) { return P::load(x + i, lanes); });
    }
    P best = P::load(x);
    for (Index i = P::size; i < count; i += P::size) best = combine(best, P::load(x + i));
    if (truth<P>(is_nan(best)).largest() > 0) return std::numeric_limits<double>::quiet_NaN();
    return op_ == ReductionOp::min ? -(-best).largest() : best.largest();
  }

  // These are some rows of adjacent slices. `first` is the position of the first slice's row 0.
  struct Segment {
    Index first;
    Range rows;
    Range slices;
    Index limit;
  };

  // Writes the state of each slice to `states`. If the slices are a single run, it writes their
  // results to the output instead, and returns true.
  LAMINA_NOINLINE bool reduce_strided(ElementWindow<T>& window, const Segment& segment, T* scratch,
                                      State* states) const {
    const Index inner = slices_.inner;
    const Index width = segment.slices.size();
    const bool single_run = is_vectorised() && slices_.length <= run_rows;
    [[maybe_unused]] T* run = single_run ? static_cast<T*>(out_) + segment.slices.begin : scratch;
    if (!single_run) std::fill_n(states, width, State::start(op_));
    const Index at_once = width < inner ? 1 : (std::min)(run_rows, tile_elements / inner);
    for (Index start = segment.rows.begin; start < segment.rows.end; start += run_rows) {
      const Index end = (std::min)(start + run_rows, segment.rows.end);
      for (Index row = start; row < end; row += at_once) {
        const Index rows = (std::min)(at_once, end - row);
        const Index first = segment.first + row * inner;
        const Index limit = width < inner ? first + width : segment.limit;
        const V* x = window.template read<V>(first, rows * width, limit);
        if constexpr (std::same_as<V, T>) {
          if (is_vectorised()) {
            add_to_run({x, rows, width}, row == start, run);
            continue;
          }
        }
        for (Index n = 0; n < rows; ++n, x += width) {
          for (Index i = 0; i < width; ++i) states[i] = states[i].merge(op_, State{x[i], row + n});
        }
      }
      if constexpr (std::same_as<V, T>) {
        if (single_run || !is_vectorised()) continue;
        if (op_ == ReductionOp::sum) {
          for (Index i = 0; i < width; ++i) states[i].value += run[i];
        } else {
          for (Index i = 0; i < width; ++i) states[i] = states[i].merge(op_, State{run[i], start});
        }
      }
    }
    return single_run;
  }

  // Combines the rows of `x`, in order, with the row `run`, which is not read if it is `empty`.
  LAMINA_NOINLINE void add_to_run(const Matrix<const T> x, bool empty, T* run) const {
    constexpr Index group = 4;
    const P start = static_cast<T>(State::start(op_).value);
    Index done = 0;
    for (; op_ == ReductionOp::sum && done + group * P::size <= x.columns;
         done += group * P::size) {
      P sums[group];  // NOLINT(modernize-avoid-c-arrays): these are registers
      LAMINA_UNROLL
      for (Index n = 0; n < group; ++n) sums[n] = empty ? start : P::load(run + done + n * P::size);
      for (Index row = 0; row < x.rows; ++row) {
        const T* from = x.data + row * x.columns + done;
        LAMINA_UNROLL
        for (Index n = 0; n < group; ++n) sums[n] += P::load(from + n * P::size);
      }
      LAMINA_UNROLL
      for (Index n = 0; n < group; ++n) sums[n].store(run + done + n * P::size);
    }
    for_each_packet<T>(x.columns - done, [&](Index i, auto lanes) {
      P total = empty ? start : P::load(run + done + i, lanes);
      for (Index row = 0; row < x.rows; ++row) {
        total = combine(total, P::load(x.data + row * x.columns + done + i, lanes));
      }
      total.store(run + done + i, lanes);
    });
  }

  const Queue<Cpu>& queue_;
  PerPart<std::byte> evaluators_;
  PerPart<T> runs_;
  PerPart<State> states_;
  State* partials_;
  ReductionOp op_ = ReductionOp::sum;
  AxisSlices slices_;
  void* out_ = nullptr;
  Index segments_ = 1;
  Index strips_ = 1;
};

// Computes cumulative sums. Real numbers are added in doubles, as PyTorch's CPU kernel adds them.
template <SlotValue V>
void cumulative_sums(const Queue<Cpu>& queue, const AxisSlices& slices, const V* in, V* out) {
  using Total = std::conditional_t<std::integral<V>, std::uint64_t, double>;
  constexpr Index strip = 32;
  const Index inner = slices.inner;
  const Index strips = divide_up(inner, strip);
  const Index cost = slices.length * (std::min)(inner, strip) * 4 * streaming_cost;
  if (slices.outer * strips == 0) return;
  parallel_for(queue, slices.outer * strips, cost, [&](Range groups, Index /*part*/) {
    for (Index group = groups.begin; group < groups.end; ++group) {
      const Range columns = piece_of(inner, group % strips, strip);
      Index first = group / strips * slices.length * inner + columns.begin;
      if (inner == 1) {
        Total total = 0;
        for (Index i = first; i < first + slices.length; ++i) {
          out[i] = static_cast<V>(total += static_cast<Total>(in[i]));
        }
        continue;
      }
      std::array<Total, strip> totals{};
      for (Index row = 0; row < slices.length; ++row, first += inner) {
        for (Index i = 0; i < columns.size(); ++i) {
          out[first + i] = static_cast<V>(totals[to_size(i)] += static_cast<Total>(in[first + i]));
        }
      }
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
