// Cuts a nest of loops into tiles, and copies a tile between a strided array and a contiguous
// buffer. The buffer holds the elements as the slots of an `ElementProgram` do.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/simd/bit_masks.hpp"
#include "lamina/backend/element_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// A tile is a range of positions along each axis of a loop nest. Its elements are ordered as the
// loops visit them.
struct LoopTile {
  std::size_t rank = 0;
  // Only the first `rank` of these are initialised, because a tile is made for every call.
  std::array<Index, max_axes> first;
  std::array<Index, max_axes> extents;
  Index size = 1;

  // Makes the largest tile of at most `most` consecutive elements that starts at `position`.
  LoopTile(const LoopNest& loop, Index position, Index most) : rank(to_size(loop.rank)) {
    bool whole = true;
    for (std::size_t axis = rank; axis-- > 0;) {
      const Index extent = loop.extents[axis];
      const Index outer = position < extent ? 0 : position / extent;
      first[axis] = position - outer * extent;
      position = outer;
      Index taken = whole ? extent - first[axis] : 1;
      if (taken * size > most) taken = size == 1 ? most : most / size;
      extents[axis] = taken;
      size *= taken;
      whole = whole && taken == extent;
    }
  }

  Index offset_in(const StridedArray& array) const {
    Index offset = array.offset;
    for (std::size_t axis = 0; axis < rank; ++axis) offset += first[axis] * array.strides[axis];
    return offset;
  }

  bool is_contiguous_in(const StridedArray& array) const {
    Index expected = 1;
    for (std::size_t axis = rank; axis-- > 0; expected *= extents[axis]) {
      if (extents[axis] > 1 && array.strides[axis] != expected) return false;
    }
    return true;
  }

  // Returns the number of elements after which the array repeats itself within the tile.
  Index period_in(const StridedArray& array) const {
    std::size_t axis = 0;
    while (axis < rank && (extents[axis] == 1 || array.strides[axis] == 0)) ++axis;
    Index period = 1;
    for (; axis < rank; ++axis) period *= extents[axis];
    return period;
  }
};

// A patch is the two innermost axes of a tile that have more than one element, within an array.
struct TilePatch {
  Index offset = 0;
  Index rows = 1;
  Index columns = 1;
  Index row_stride = 0;
  Index column_stride = 1;
};

template <concepts::Scalar T>
class TileCopier {
  using P = Packet<T>;

 public:
  // Copies the first `count` elements of a tile into `buffer`, converting them to `type`. `count`
  // must be the tile's size or its period.
  static void load(const LoopTile& tile, const StridedArray& array, ElementType type, Index count,
                   void* buffer) {
    for_each_patch(tile, array, type, count, static_cast<std::byte*>(buffer), load_patch);
  }

  // Copies a tile of elements of the given type from `buffer` into an array.
  static void store(const LoopTile& tile, const StridedArray& array, ElementType type,
                    void* buffer) {
    for_each_patch(tile, array, type, tile.size, static_cast<std::byte*>(buffer), store_patch);
  }

  // Returns the bytes that an element takes in a buffer.
  static Index width_of(ElementType type) { return is_held_as_real(type) ? sizeof(T) : 8; }

  // Returns whether the array stores its elements as a buffer of this type does.
  static bool needs_no_conversion(const StridedArray& array, ElementType type) {
    if (array.data == nullptr) return false;
    if (type == ElementType::real) return array.type == dtype_of<T>;
    return type == ElementType::i64 && array.type == DType::i64;
  }

 private:
  using CopyPatch = void (*)(const StridedArray&, ElementType, TilePatch, void*);

  LAMINA_ONE_COPY static void for_each_patch(const LoopTile& tile, const StridedArray& array,
                                             ElementType type, Index count, std::byte* buffer,
                                             CopyPatch copy) {
    TilePatch patch{.offset = tile.offset_in(array)};
    std::size_t outer = tile.rank;
    while (outer > 0 && patch.rows == 1 && patch.columns < count) {
      --outer;
      const bool innermost = patch.columns == 1;
      (innermost ? patch.columns : patch.rows) = tile.extents[outer];
      (innermost ? patch.column_stride : patch.row_stride) = array.strides[outer];
    }
    const Index size = patch.rows * patch.columns;
    std::array<Index, max_axes> position{};
    for (Index done = 0; done < count; done += size) {
      copy(array, type, patch, buffer + done * width_of(type));
      for (std::size_t axis = outer; axis-- > 0;) {
        patch.offset += array.strides[axis];
        if (++position[axis] < tile.extents[axis]) break;
        patch.offset -= position[axis] * array.strides[axis];
        position[axis] = 0;
      }
    }
  }

  // Calls body(offset in the array, position in the buffer) for each element of a patch.
  LAMINA_INLINE static void for_each_element(const TilePatch& p,
                                             const Callable<Index, Index> auto& body) {
    for (Index row = 0; row < p.rows; ++row) {
      const Index first = p.offset + row * p.row_stride;
      for (Index i = 0; i < p.columns; ++i) body(first + i * p.column_stride, row * p.columns + i);
    }
  }

  static void load_patch(const StridedArray& array, ElementType type, const TilePatch p,
                         void* buffer) {
    auto* reals = static_cast<T*>(buffer);
    auto* integers = static_cast<std::int64_t*>(buffer);
    const bool same = needs_no_conversion(array, type);
    if (same && type == ElementType::real) {
      load_reals(static_cast<const T*>(array.data), p, reals);
    } else if (same) {
      const auto* from = static_cast<const std::int64_t*>(array.data);
      for_each_element(p, [&](Index offset, Index i) { integers[i] = from[offset]; });
    } else if (!is_held_as_real(type)) {
      for_each_element(p, [&](Index offset, Index i) {
        integers[i] = load_element<std::int64_t>(array, offset, type);
      });
    } else if (array.data != nullptr && array.type == DType::u8 && p.column_stride == 1) {
      const T most = type == ElementType::boolean ? 1 : 255;
      for (Index row = 0; row < p.rows; ++row, reals += p.columns) {
        const auto* from = static_cast<std::uint8_t*>(array.data) + p.offset + row * p.row_stride;
        Index i = 0;
        for (; i + P::size <= p.columns; i += P::size) {
          minimum(load_bytes<T>(from + i), P(most)).store(reals + i);
        }
        for (; i < p.columns; ++i) reals[i] = minimum(static_cast<T>(from[i]), most);
      }
    } else {
      for_each_element(
          p, [&](Index offset, Index i) { reals[i] = load_element<T>(array, offset, type); });
    }
  }

  static void load_reals(const T* from, const TilePatch& p, T* to) {
    if (p.column_stride == 1 && p.columns >= P::size) {
      copy_rows({from + p.offset, p.rows, p.columns, p.row_stride}, to, p.columns);
    } else if (p.column_stride == 0 && p.columns >= P::size) {
      for (Index row = 0; row < p.rows; ++row, to += p.columns) {
        const P value = from[p.offset + row * p.row_stride];
        for (Index i = 0; i + P::size < p.columns; i += P::size) value.store(to + i);
        value.store(to + p.columns - P::size);
      }
    } else if (is_transposed(p)) {
      transpose_into<T>({from + p.offset, p.columns, p.rows, p.column_stride}, to, p.columns);
    } else {
      for_each_element(p, [&](Index offset, Index i) { to[i] = from[offset]; });
    }
  }

  static void store_patch(const StridedArray& array, ElementType type, const TilePatch p,
                          void* buffer) {
    const auto* reals = static_cast<const T*>(buffer);
    const auto* integers = static_cast<const std::int64_t*>(buffer);
    void* const data = array.data;
    if (type == ElementType::real) {
      store_reals(reals, p, static_cast<T*>(data));
    } else if (type == ElementType::boolean) {
      for (Index row = 0; row < p.rows; ++row, reals += p.columns) {
        auto* to = static_cast<std::uint8_t*>(data) + p.offset + row * p.row_stride;
        Index i = 0;
        for (; p.column_stride == 1 && i + P::size <= p.columns; i += P::size) {
          store_bytes(P::load(reals + i), to + i);
        }
        for (; i < p.columns; ++i) to[i * p.column_stride] = static_cast<std::uint8_t>(reals[i]);
      }
    } else {
      for_each_element(
          p, [&](Index offset, Index i) { store_integer(data, offset, type, integers[i]); });
    }
  }

  static void store_reals(const T* from, const TilePatch& p, T* to) {
    if (p.column_stride == 1 && p.columns >= P::size) {
      copy_rows({from, p.rows, p.columns}, to + p.offset, p.row_stride);
    } else if (is_transposed(p)) {
      transpose_into<T>({from, p.rows, p.columns}, to + p.offset, p.column_stride);
    } else {
      for_each_element(p, [&](Index offset, Index i) { to[offset] = from[i]; });
    }
  }

  static bool is_transposed(const TilePatch& p) {
    return p.row_stride == 1 && p.rows >= P::size && p.columns >= P::size;
  }

  // Copies rows of at least one SIMD vector. A row's last vector overlaps the one before it.
  LAMINA_ONE_COPY static void copy_rows(const Matrix<const T> rows, T* to, Index to_stride) {
    const Index last = rows.columns - P::size;
    const T* from = rows.data;
    for (Index row = 0; row < rows.rows; ++row) {
      const Index source = row * rows.row_stride;
      const Index target = row * to_stride;
      for (Index i = 0; i < last; i += P::size) P::load(from + source + i).store(to + target + i);
      P::load(from + source + last).store(to + target + last);
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
