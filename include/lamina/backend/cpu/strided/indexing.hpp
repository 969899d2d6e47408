// Implements `gather` and `scatter_add` on the CPU, one row of the innermost axis at a time.
//
// In `scatter_add`, each element of the table belongs to one thread, which adds its terms in the
// order of the loops. So it needs no atomics, and no result depends on the thread count.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <utility>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/element_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
class IndexedRows {
 public:
  explicit IndexedRows(const IndexedOperands& operands)
      : operands_(operands), last_(to_size(operands.loop.rank - 1)), table_(operands.table) {
    index_stride_ = std::exchange(table_.strides[to_size(operands.axis)], 0);
    rows_ = operands.loop;
    columns_ = rows_.extents[last_];
    --rows_.rank;
  }

  void gather(const Queue<Cpu>& queue) const { run(queue, false); }
  void scatter_add(const Queue<Cpu>& queue) const { run(queue, true); }

 private:
  // These are the offsets of a row in the three arrays.
  struct Row {
    Index table;
    Index indices;
    Index listed;
  };
  using RowFunction = void (IndexedRows::*)(Row, Range) const;

  template <concepts::Element V>
  static RowFunction function_for(bool adds) {
    return adds ? &IndexedRows::add_row<V> : &IndexedRows::gather_row<V>;
  }

  LAMINA_ONE_COPY void run(const Queue<Cpu>& queue, bool adds) const {
    const Index rows = count_positions(rows_);
    if (rows * columns_ == 0) return;
    RowFunction function = function_for<T>(adds);
    if (table_.type == DType::i64) function = function_for<std::int64_t>(adds);
    if (table_.type == DType::i32) function = function_for<std::int32_t>(adds);
    if (table_.type == DType::u8) function = function_for<std::uint8_t>(adds);
    // Threads share out the rows where they write to different elements, and otherwise the indices.
    const bool by_index = adds && (last_ == 0 || table_.strides[0] == 0);
    Index count = rows;
    if (adds) count = by_index ? operands_.length : rows_.extents[0];
    if (count == 0) return;
    const Index cost = divide_up(rows * (columns_ + 8) * 2 * streaming_cost, count);
    parallel_for(queue, count, cost, [&](Range mine, Index /*part*/) {
      if (by_index) return for_each_row({0, rows}, mine, function);
      const Index each = rows / count;
      for_each_row({mine.begin * each, mine.end * each}, {0, operands_.length}, function);
    });
  }

  LAMINA_ONE_COPY void for_each_row(Range rows, Range indices, RowFunction function) const {
    const std::size_t axis = last_ == 0 ? 0 : last_ - 1;
    const Index extent = last_ == 0 ? 1 : rows_.extents[axis];
    const auto offset = [&](const StridedArray& array, Index row) {
      return array.offset + offset_at(rows_, row, array.strides);
    };
    for (Index row = rows.begin; row < rows.end;) {
      Row at{offset(table_, row), offset(operands_.indices, row), offset(operands_.listed, row)};
      for (const Index end = (std::min)(rows.end, round_up(row + 1, extent)); row < end; ++row) {
        (this->*function)(at, indices);
        at = {at.table + table_.strides[axis], at.indices + operands_.indices.strides[axis],
              at.listed + operands_.listed.strides[axis]};
      }
    }
  }

  // Returns whether a row has a single index, and is contiguous in the table and in the list.
  bool has_whole_rows() const {
    return operands_.indices.strides[last_] == 0 && table_.strides[last_] == 1 &&
           operands_.listed.strides[last_] == 1;
  }
  std::int64_t index_at(Row row, Index column) const {
    const auto* indices = static_cast<const std::int64_t*>(operands_.indices.data);
    return indices[row.indices + column * operands_.indices.strides[last_]];
  }
  template <concepts::Element V>
  V* in_table(Row row, Index column, std::int64_t index) const {
    return static_cast<V*>(table_.data) +
           (row.table + column * table_.strides[last_] + static_cast<Index>(index) * index_stride_);
  }
  template <concepts::Element V>
  V* in_list(Row row, Index column) const {
    return static_cast<V*>(operands_.listed.data) +
           (row.listed + column * operands_.listed.strides[last_]);
  }
  static bool holds(Range range, std::int64_t index) {
    return range.begin <= index && index < range.end;
  }

  template <concepts::Element V>
  void gather_row(Row row, Range valid) const {
    if (has_whole_rows() && holds(valid, index_at(row, 0))) {
      std::memcpy(in_list<V>(row, 0), in_table<V>(row, 0, index_at(row, 0)),
                  sizeof(V) * to_size(columns_));
      return;
    }
    for (Index i = 0; i < columns_; ++i) {
      const std::int64_t index = index_at(row, i);
      *in_list<V>(row, i) = holds(valid, index) ? *in_table<V>(row, i, index) : V{0};
    }
  }

  template <concepts::Element V>
  void add_row(Row row, Range mine) const {
    if constexpr (std::same_as<V, T>) {
      if (has_whole_rows()) {
        if (!holds(mine, index_at(row, 0))) return;
        T* sums = in_table<T>(row, 0, index_at(row, 0));
        const T* terms = in_list<T>(row, 0);
        for_each_packet<T>(columns_, [&](Index i, auto lanes) {
          (Packet<T>::load(sums + i, lanes) + Packet<T>::load(terms + i, lanes))
              .store(sums + i, lanes);
        });
        return;
      }
    }
    for (Index i = 0; i < columns_; ++i) {
      const std::int64_t index = index_at(row, i);
      if (holds(mine, index)) add_wrapping(*in_table<V>(row, i, index), *in_list<V>(row, i));
    }
  }

  const IndexedOperands& operands_;
  std::size_t last_;
  // This is the table with a stride of zero along the indexed axis, whose stride is
  // `index_stride_`.
  StridedArray table_;
  Index index_stride_;
  LoopNest rows_;
  Index columns_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
