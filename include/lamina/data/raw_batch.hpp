// Batches whose shapes and element types are run-time values.
//
// The training loop is compiled once for each device and scalar type, and not for each network or
// data set. So it moves batches around as `RawTensor`s. Typed code makes them from tensors whose
// shapes the compiler has checked, and turns them back into views for a loss or a data set.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/core/input.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/vectors.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

  std::size_t row_bytes() const { return to_size(row_size) * size_of(type); }
  std::size_t bytes() const { return to_size(rows) * row_bytes(); }
  std::byte* row(Index number) const { return data + to_size(number) * row_bytes(); }

  template <class Element>
  Element* as() const {
    return reinterpret_cast<Element*>(data);
  }
};

// Returns a `RawTensor` that describes rows of `row_size` elements of the type E, and has no data.
template <concepts::Element E>
constexpr RawTensor row_layout(Index row_size) {
  RawTensor layout{.row_size = row_size, .type = dtype_of<E>};
  if constexpr (FixedPoint<E>) layout.fraction_bits = E::fraction_bits;
  return layout;
}

using RawTensors = std::span<const RawTensor>;

// The tensors of one batch. There are several inputs or targets if the model takes a tuple.
struct RawBatch {
  RawTensors inputs{};
  // There are no targets if the loss takes none.
  RawTensors targets{};

  Index rows() const { return inputs[0].rows; }
};

// Erases the type of a tensor, or of each tensor of a tuple. The caller must not write through the
// result, since it drops `const`.
template <concepts::Tensors X>
auto raw_tensors(const X& x) {
  return unpack(x, []<class... Each>(const Each&... each) {
    return std::array<RawTensor, sizeof...(Each)>{RawTensor{
        const_cast<std::byte*>(reinterpret_cast<const std::byte*>(each.data())), each.extent(0),
        RowOf<typename Each::Shape>::size, dtype_of<typename Each::Element>, all_on<Each, Cpu>}...};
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
  // Makes room for tensors of `rows` rows, with the row sizes and element types of those in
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
