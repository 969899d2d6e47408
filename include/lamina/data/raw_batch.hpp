// Batches whose shapes and element types are run-time values.
//
// The training loop is compiled once for each device and scalar type, and not for each network or
// data set. So it moves batches around as `RawTensor`s. Typed code makes them from tensors whose
// shapes the compiler has checked, and turns them back into views for a loss or a data set.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "lamina/core/input.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/vectors.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A sample that has a dynamic extent may have this many axes.
inline constexpr std::size_t max_sample_rank = 8;

// A view of a contiguous tensor that has one row for each sample. One whose `data` is null only
// describes a layout.
struct RawTensor {
  std::byte* data = nullptr;
  Index rows = 0;
  // This is the number of elements in one row.
  Index row_size = 0;
  DType type = DType::f32;
  bool on_host = true;
  // This is -1 unless the elements are `Fixed`, in which case `type` gives only their size.
  int fraction_bits = -1;
  // These are the extents of one row. Those of a layout may be dynamic, and its `row_size` is then.
  std::size_t rank = 0;
  std::array<Index, max_sample_rank> extents{};
  // If this is a padded target, its mask (padding.hpp) is this many places after it in the list.
  std::size_t mask = 0;

  std::span<const Index> shape() const { return {extents.data(), rank}; }
  LAMINA_NOINLINE constexpr void set_shape(std::span<const Index> shape) {
    rank = 0;
    row_size = 1;
    for (const Index extent : shape) {
      if (rank < max_sample_rank) extents[rank++] = extent;
      row_size = row_size == dynamic || extent == dynamic ? dynamic : row_size * extent;
    }
  }

  std::size_t row_bytes() const { return to_size(row_size) * size_of(type); }
  std::size_t bytes() const { return to_size(rows) * row_bytes(); }
  std::byte* row(Index number) const { return data + to_size(number) * row_bytes(); }

  template <class Element>
  Element* as() const {
    return reinterpret_cast<Element*>(data);
  }
};

// Returns a `RawTensor` that describes rows of the field F, which is an `Of`, and has no data.
template <Field F>
constexpr RawTensor row_layout() {
  using E = typename F::Element;
  RawTensor layout{.type = dtype_of<E>};
  layout.set_shape(F::Shape::extents);
  if constexpr (FixedPoint<E>) layout.fraction_bits = E::fraction_bits;
  return layout;
}

// Returns the extents of one row of a tensor whose rows have the shape S.
template <concepts::Shape S>
ExtentsOf<S> row_extents([[maybe_unused]] const RawTensor& tensor) {
  constexpr bool fits = !S::is_dynamic || S::extents.size() <= max_sample_rank;
  static_assert(fits, "training needs a sample with a dynamic extent to have 8 axes at most");
  ExtentsOf<S> extents = S::extents;
  if constexpr (S::is_dynamic) std::copy_n(tensor.extents.data(), S::rank, extents.data());
  return extents;
}

// Returns a view of some rows of a tensor whose rows have the shape S.
template <concepts::Shape S, concepts::Device D, concepts::ViewElement E>
View<Batched<S>, D, E> view_rows(const RawTensor& tensor, Index first, Index count) {
  E* const data = tensor.as<E>() + first * tensor.row_size;
  if constexpr (S::is_dynamic) {
    ExtentsOf<Batched<S>> extents{count};
    std::copy_n(row_extents<S>(tensor).data(), S::rank, extents.data() + 1);
    return View<Batched<S>, D, E>{data, extents};
  } else {
    return View<Batched<S>, D, E>{data, count};
  }
}

using RawTensors = std::span<const RawTensor>;

// The tensors of one batch. There are several inputs or targets if the model takes a tuple.
struct RawBatch {
  RawTensors inputs{};
  // There are no targets if the loss takes none. Any masks follow them.
  RawTensors targets{};

  Index rows() const { return inputs[0].rows; }
};

// Converts between the raw and the typed form of a sample's inputs, or of its targets. `Fields` is
// a `List` of `Of`s.
template <class Fields, class = std::make_index_sequence<Fields::size>>
struct RawFields;

template <class... F, std::size_t... N>
struct RawFields<List<F...>, std::index_sequence<N...>> {
  static constexpr std::array<RawTensor, sizeof...(F)> layout{row_layout<F>()...};

  // Returns a view of one row, or a tuple of views if there are several tensors.
  static auto row([[maybe_unused]] RawTensors tensors, [[maybe_unused]] Index number) {
    return pack(row_of<typename F::Shape, typename F::Element>(tensors[N], number)...);
  }

 private:
  template <concepts::Shape S, concepts::Element E>
  static View<S, Cpu, E> row_of(const RawTensor& tensor, Index number) {
    E* const data = tensor.as<E>() + number * tensor.row_size;
    if constexpr (S::is_dynamic) {
      return View<S, Cpu, E>{data, row_extents<S>(tensor)};
    } else {
      return View<S, Cpu, E>{data};
    }
  }
};

template <concepts::Tensor X>
RawTensor raw_tensor(const X& x) {
  RawTensor raw{.data = const_cast<std::byte*>(reinterpret_cast<const std::byte*>(x.data())),
                .rows = x.extent(0),
                .type = dtype_of<typename X::Element>,
                .on_host = all_on<X, Cpu>};
  const auto extents = x.extents();
  raw.set_shape({extents.data() + 1, extents.size() - 1});
  return raw;
}

// Erases the type of a tensor, or of each tensor of a tuple. The caller must not write through the
// result, since it drops `const`.
template <concepts::Tensors X>
auto raw_tensors(const X& x) {
  return unpack(x, []<class... Each>(const Each&... each) {
    return std::array<RawTensor, sizeof...(Each)>{raw_tensor(each)...};
  });
}

// Returns the number of samples. Throws if the tensors disagree about it.
LAMINA_LAZY Index count_rows(RawTensors tensors) {
  for (const RawTensor& tensor : tensors) {
    if (tensor.rows == tensors[0].rows) continue;
    std::vector<Index> counts(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) counts[i] = tensors[i].rows;
    fail("the inputs hold different numbers of samples: ", counts);
  }
  return tensors[0].rows;
}

// Fills `addresses` with the address of one row in each tensor, and returns them.
LAMINA_LAZY LAMINA_ONE_COPY std::span<void* const> row_addresses(RawTensors tensors, Index row,
                                                                 std::vector<void*>& addresses) {
  if (addresses.size() != tensors.size()) addresses = vector_of<void*>(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) addresses[i] = tensors[i].row(row);
  return addresses;
}

// Memory on a device for the tensors of one batch. It only grows, so a batch that has fitted once
// allocates nothing.
template <concepts::Device D>
class BatchBuffer {
 public:
  // Makes room for tensors of `rows` rows, with the shapes and element types of those in
  // `layout`, and returns them. Their contents are undefined.
  LAMINA_NOINLINE RawBatch arrange(Index rows, const RawBatch& layout) {
    batch_ = {};
    const std::size_t inputs = layout.inputs.size();
    const std::size_t count = inputs + layout.targets.size();
    if (tensors_.size() != count) tensors_ = vector_of<RawTensor>(count);
    bytes_ = 0;
    for (std::size_t i = 0; i < count; ++i) {
      tensors_[i] = i < inputs ? layout.inputs[i] : layout.targets[i - inputs];
      tensors_[i].rows = rows;
      tensors_[i].on_host = std::same_as<D, Cpu>;
      bytes_ += aligned(tensors_[i].bytes());
    }
    storage_.reserve(bytes_);
    std::byte* next = storage_.data();
    for (RawTensor& tensor : tensors_) {
      tensor.data = next;
      next += aligned(tensor.bytes());
    }
    batch_.inputs = RawTensors{tensors_}.first(inputs);
    batch_.targets = RawTensors{tensors_}.last(layout.targets.size());
    return batch_;
  }

  // This overload is for a single list of tensors, such as a model's outputs.
  RawTensors arrange(Index rows, RawTensors layout) {
    return arrange(rows, RawBatch{layout}).inputs;
  }

  // Returns the result of the last `arrange`, which has no tensors if that threw.
  const RawBatch& batch() const { return batch_; }

  // Leaves the targets out of `batch()`.
  void drop_targets() { batch_.targets = {}; }

  void zero() { Memory<D>::zero(storage_.data(), bytes_); }

  // The tensors and the padding between them are the first `bytes()` bytes of `storage()`.
  Storage<D>& storage() { return storage_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Storage<D> storage_;
  std::size_t bytes_ = 0;
  std::vector<RawTensor> tensors_;
  RawBatch batch_;
};

// Copies `count` rows between two tensors on the device D that have the same layout.
template <concepts::Device D>
void copy_rows(const RawTensor& from, Index from_row, const RawTensor& to, Index to_row,
               Index count) {
  Memory<D>::copy(to.row(to_row), from.row(from_row), to_size(count) * from.row_bytes());
}

}  // namespace lamina::inline LAMINA_ISA::detail
