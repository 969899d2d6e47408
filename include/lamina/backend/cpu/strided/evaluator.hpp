// Evaluates an `Expression` on the CPU, one tile at a time, and implements `map` with it.
//
// An input that is contiguous within the tile is read in place. Any other is first copied into a
// buffer in the L1 cache, which the next tile reuses if it needs the same elements, as it does for
// a broadcast row.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/strided/interpreter.hpp"
#include "lamina/backend/cpu/strided/tiles.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// A tile that needs buffers has at most this many elements.
inline constexpr Index tile_elements = 1024;

// Returns the cost of one element of an expression, as `parallel_for` counts it.
inline Index cost_of_element(const ElementProgram& program) {
  return streaming_cost / 2 * static_cast<Index>(program.load_count + 1) +
         streaming_cost * static_cast<Index>(program.costly_count) +
         static_cast<Index>(program.instruction_count);
}

// One thread's state for evaluating an expression.
template <concepts::Scalar T>
class Evaluator {
  using Copier = TileCopier<T>;
  static constexpr Index block = Interpreter<T>::block;
  static constexpr Index block_bytes = 8 * block;
  // The buffers are padded so that they do not all start in the same set of the cache.
  static constexpr Index padding = 5 * alignment;
  // Smaller arrays are likely to be in the L2 cache.
  static constexpr Index least_to_prefetch = Index{1} << 17;
  static constexpr Index buffers_bytes = 16 * 8 * tile_elements + max_formula_steps * padding;

 public:
  static constexpr Index scratch_bytes =
      8 * tile_elements + ElementProgram::max_slots * block_bytes + buffers_bytes;

  LAMINA_ONE_COPY Evaluator(const Expression& expression, std::byte* scratch)
      : expression_(expression),
        program_(*expression.program),
        results_(scratch),
        blocks_(results_ + 8 * tile_elements),
        buffers_(blocks_ + to_size(block_bytes) * program_.slot_count),
        capacity_(program_.load_count <= 16 ? tile_elements : tile_elements / 4),
        prefetches_(count_positions(expression.loop) > least_to_prefetch) {
    for (std::size_t i = 0; i < program_.load_count; ++i) buffered_[i].size = 0;
    for (std::size_t i = program_.load_count; i < program_.slot_count; ++i) {
      slots_[i] = {own_block(i), 0};
    }
    for (std::size_t i = 0; i < program_.constant_count; ++i) {
      const ElementProgram::Constant& constant = program_.constants[i];
      const SlotMemory& slot = slots_[program_.load_count + i];
      if (is_held_as_real(program_.constant_types[i])) {
        std::fill_n(slot.at<T>(0), block, static_cast<T>(constant.real));
      } else {
        std::fill_n(slot.at<std::int64_t>(0), block, constant.integer);
      }
    }
  }

  // This is the most elements that a tile may have.
  Index capacity() const { return capacity_; }
  // This buffer can hold the results of `tile_elements` elements.
  std::byte* results() const { return results_; }

  // Returns whether every input can be read in place, in which case a tile may have any size.
  bool reads_in_place(const LoopTile& tile) const {
    for (std::size_t i = 0; i < program_.load_count; ++i) {
      if (in_place(tile, input(i), program_.loads[i].type) == nullptr) return false;
    }
    return true;
  }

  // Returns the address of a tile in an array that can serve as a buffer, and otherwise null.
  static std::byte* in_place(const LoopTile& tile, const StridedArray& array, ElementType type) {
    if (!Copier::needs_no_conversion(array, type) || !tile.is_contiguous_in(array)) return nullptr;
    return static_cast<std::byte*>(array.data) + tile.offset_in(array) * Copier::width_of(type);
  }

  // Returns the address of the tile's results. That is `to`, unless they are an input's elements.
  LAMINA_ONE_COPY std::byte* evaluate(const LoopTile& tile, std::byte* to) {
    if (program_.is_load()) {
      if (std::byte* elements = in_place(tile, input(0), program_.type)) return elements;
      Copier::load(tile, input(0), program_.type, tile.size, to);
      return to;
    }
    for (std::size_t i = 0; i < program_.load_count; ++i) slots_[i] = fetch(tile, i);
    SlotMemory& result = slots_[program_.result_slot()];
    const Index width = Copier::width_of(program_.type);
    const Index rest = tile.size % block;
    const Index whole = tile.size - rest;
    result = {to, width};
    if (whole > 0) Interpreter<T>::run(program_, slots_.data(), whole, prefetches_);
    if (rest == 0) return to;

    // The last few elements are copied into whole blocks.
    for (std::size_t i = 0; i < program_.load_count; ++i) {
      if (slots_[i].step == 0) continue;
      std::memcpy(own_block(i), slots_[i].data + whole * slots_[i].step,
                  to_size(rest * slots_[i].step));
      slots_[i] = {own_block(i), 0};
    }
    result = {own_block(program_.result_slot()), 0};
    Interpreter<T>::run(program_, slots_.data(), rest, false);
    std::memcpy(to + whole * width, result.data, to_size(rest * width));
    return to;
  }

 private:
  // This identifies the elements that are in an input's buffer.
  struct Buffered {
    Index offset;
    Index size;
    Index columns;
    Index period;

    bool operator==(const Buffered&) const = default;
  };

  const StridedArray& input(std::size_t load) const {
    return expression_.inputs[program_.loads[load].input];
  }
  std::byte* own_block(std::size_t slot) const { return blocks_ + to_size(block_bytes) * slot; }

  SlotMemory fetch(const LoopTile& tile, std::size_t load) {
    const StridedArray& array = input(load);
    const ElementType type = program_.loads[load].type;
    const Index width = Copier::width_of(type);
    if (std::byte* elements = in_place(tile, array, type)) return {elements, width};

    // If the input repeats itself in every block, the buffer needs only one block.
    const Index period = tile.period_in(array);
    const bool repeats = period <= block && (period & (period - 1)) == 0;
    std::byte* buffer = buffers_ + to_size(8 * capacity_ + padding) * load;
    const Buffered wanted{tile.offset_in(array), tile.size,
                          tile.rank > 0 ? tile.extents[tile.rank - 1] : 1, period};
    if (buffered_[load].size == 0 || !(buffered_[load] == wanted)) {
      buffered_[load] = wanted;
      Copier::load(tile, array, type, period, buffer);
      const Index bytes = (repeats ? block : tile.size) * width;
      const bool fills = period == 1 && is_held_as_real(type);
      if (fills) std::fill_n(reinterpret_cast<T*>(buffer), block, *reinterpret_cast<T*>(buffer));
      for (Index done = fills ? bytes : period * width; done < bytes; done *= 2) {
        std::memcpy(buffer + done, buffer, to_size((std::min)(done, bytes - done)));
      }
    }
    return {buffer, repeats ? 0 : width};
  }

  const Expression& expression_;
  const ElementProgram& program_;
  std::byte* results_;
  std::byte* blocks_;
  std::byte* buffers_;
  Index capacity_;
  bool prefetches_;
  // Only the elements of these two that the program needs are initialised.
  std::array<SlotMemory, ElementProgram::max_slots> slots_;
  std::array<Buffered, max_formula_steps> buffered_;
};

// Stores the elements of an expression in an array.
template <concepts::Scalar T>
class StridedMap {
 public:
  StridedMap(const Expression& expression, const StridedArray& out)
      : expression_(expression), out_(out), size_(count_positions(expression.loop)) {}

  void run(Queue<Cpu>& queue) const {
    if (size_ == 0) return;
    const PerPart<std::byte> scratch{queue.workspace, queue.threads, Evaluator<T>::scratch_bytes};
    const Index cost = queue.threads > 1 ? cost_of_element(*expression_.program) : 0;
    const int across = transposed_axis();
    const Index count = across < 0 ? divide_up(size_, tile_elements) : count_patches(across);
    parallel_for(queue, count, cost * tile_elements, [&](Range mine, Index part) {
      Evaluator<T> evaluator{expression_, scratch[part]};
      if (across < 0) {
        const Index end = (std::min)(size_, mine.end * tile_elements);
        map_in_order(evaluator, {mine.begin * tile_elements, end});
      } else {
        map_patches(evaluator, to_size(across), mine);
      }
    });
  }

 private:
  // A transposed operand is read or written in patches of this size, which use whole cache lines.
  static constexpr Index patch_rows = 16;
  static constexpr Index patch_columns = tile_elements / patch_rows;

  void map_in_order(Evaluator<T>& evaluator, Range elements) const {
    const ElementType type = expression_.program->type;
    for (Index position = elements.begin; position < elements.end;) {
      LoopTile tile{expression_.loop, position, elements.end - position};
      if (tile.size > evaluator.capacity() &&
          !(evaluator.reads_in_place(tile) && Evaluator<T>::in_place(tile, out_, type))) {
        tile = LoopTile{expression_.loop, position, evaluator.capacity()};
      }
      map_tile(evaluator, tile);
      position += tile.size;
    }
  }

  LAMINA_NOINLINE void map_tile(Evaluator<T>& evaluator, const LoopTile& tile) const {
    const ElementType type = expression_.program->type;
    std::byte* to = Evaluator<T>::in_place(tile, out_, type);
    std::byte* results = evaluator.evaluate(tile, to != nullptr ? to : evaluator.results());
    if (results != to) TileCopier<T>::store(tile, out_, type, results);
  }

  // Returns an outer axis along which some operand is contiguous, if tiles of consecutive elements
  // would use only a part of each of its cache lines. Otherwise it returns -1.
  int transposed_axis() const {
    const LoopNest& loop = expression_.loop;
    if (loop.rank < 2 || expression_.program->load_count > 16) return -1;
    const std::size_t last = to_size(loop.rank - 1);
    if (loop.extents[last] < patch_columns / 2) return -1;
    Index inner = loop.extents[last];
    for (std::size_t axis = last; axis-- > 0; inner *= loop.extents[axis]) {
      if (inner <= patch_columns || loop.extents[axis] < patch_rows / 2) continue;
      for (std::size_t i = 0; i <= expression_.inputs.size(); ++i) {
        const StridedArray& array = i < expression_.inputs.size() ? expression_.inputs[i] : out_;
        if (array.strides[axis] == 1 && array.strides[last] > 1) return static_cast<int>(axis);
      }
    }
    return -1;
  }

  // Returns the loops over the patches.
  LoopNest patch_loop(std::size_t across) const {
    LoopNest loop = expression_.loop;
    Index& columns = loop.extents[to_size(loop.rank - 1)];
    columns = divide_up(columns, patch_columns);
    loop.extents[across] = divide_up(loop.extents[across], patch_rows);
    return loop;
  }
  Index count_patches(int across) const { return count_positions(patch_loop(to_size(across))); }

  LAMINA_NOINLINE void map_patches(Evaluator<T>& evaluator, std::size_t across,
                                   Range patches) const {
    const LoopNest loop = patch_loop(across);
    for (Index patch = patches.begin; patch < patches.end; ++patch) {
      LoopTile tile{loop, patch, 1};
      const auto widen = [&](std::size_t axis, Index extent) {
        tile.first[axis] *= extent;
        tile.extents[axis] = (std::min)(extent, expression_.loop.extents[axis] - tile.first[axis]);
        tile.size *= tile.extents[axis];
      };
      widen(across, patch_rows);
      widen(tile.rank - 1, patch_columns);
      map_tile(evaluator, tile);
    }
  }

  const Expression& expression_;
  const StridedArray& out_;
  Index size_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
