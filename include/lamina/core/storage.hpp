// Defines `Storage`, the untyped buffer that owns the memory of tensors and of the library's own
// arrays.
#pragma once

#include <cstddef>
#include <utility>

#include "lamina/core/device.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Owns aligned bytes on the device `D`. Copying a `Storage` copies the bytes.
template <concepts::Device D>
class Storage {
 public:
  Storage() = default;
  // Allocates the bytes, and leaves them uninitialised.
  explicit Storage(std::size_t bytes)
      : data_(bytes > 0 ? Memory<D>::allocate(bytes) : nullptr), bytes_(bytes) {}

  Storage(const Storage& other) : Storage(other.bytes_) {
    Memory<D>::copy(data_, other.data_, bytes_);
  }
  Storage(Storage&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}

  // If the sizes are equal, the memory is reused, so views of it stay valid and nothing is
  // allocated.
  LAMINA_NOINLINE Storage& operator=(const Storage& other) {
    if (this == &other) return *this;
    if (bytes_ != other.bytes_) *this = Storage(other.bytes_);
    Memory<D>::copy(data_, other.data_, bytes_);
    return *this;
  }
  Storage& operator=(Storage&& other) noexcept {
    Storage taken{std::move(other)};
    std::swap(data_, taken.data_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }

  ~Storage() {
    if (data_ != nullptr) Memory<D>::release(data_);
  }

  static Storage zeros(std::size_t bytes) {
    Storage storage{bytes};
    storage.zero();
    return storage;
  }

  void zero() { Memory<D>::zero(data_, bytes_); }

  // Grows the buffer to at least `bytes`. If it has to grow, its contents are lost.
  void reserve(std::size_t bytes) {
    if (bytes <= bytes_) return;
    // Freeing the old memory first keeps the peak use down.
    *this = Storage{};
    *this = Storage{bytes};
  }

  std::byte* data() { return static_cast<std::byte*>(data_); }
  const std::byte* data() const { return static_cast<const std::byte*>(data_); }
  std::size_t bytes() const { return bytes_; }

  template <class T>
  T* as() {
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
