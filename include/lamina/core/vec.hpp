// A growing array for the library's own tables. A std::vector instantiates about 80 functions for
// each type of element, and a training program has some 25 such types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>

#include "lamina/core/device.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The part of a Vec that is the same for every type of element.
class VecMemory {
 public:
  VecMemory(const VecMemory&) = delete;
  VecMemory& operator=(const VecMemory&) = delete;

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 protected:
  // Moves elements to new memory and destroys the old ones. Null if their bytes can be copied.
  using Relocate = void (*)(void* to, void* from, std::size_t count) noexcept;

  VecMemory() = default;
  LAMINA_NOINLINE ~VecMemory() { Memory<Cpu>::release(data_); }

  LAMINA_NOINLINE void swap(VecMemory& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  LAMINA_ONE_COPY void make_room(std::size_t count, std::size_t width, Relocate relocate) {
    if (count <= capacity_) return;
    const std::size_t capacity = (std::max)(count, 2 * capacity_);
    if (capacity > (std::numeric_limits<std::size_t>::max)() / 2 / width) {
      fail("out of memory: cannot allocate ", count, " elements");
    }
    void* larger = Memory<Cpu>::allocate(capacity * width);
    if (relocate != nullptr) {
      relocate(larger, data_, size_);
    } else {
      Memory<Cpu>::copy(larger, data_, size_ * width);
    }
    Memory<Cpu>::release(std::exchange(data_, larger));
    capacity_ = capacity;
  }

  void* data_ = nullptr;
  std::size_t size_ = 0;

 private:
  std::size_t capacity_ = 0;
};

// It is used as a std::vector is.
template <class T>
class Vec : public VecMemory {
 public:
  Vec() = default;
  explicit Vec(std::size_t count) : Vec() { resize(count); }
  Vec(std::initializer_list<T> values) : Vec() { append(values.begin(), values.size()); }
  Vec(const Vec& other) : Vec() { append(other.data(), other.size_); }
  Vec(Vec&& other) noexcept { swap(other); }
  Vec& operator=(Vec other) noexcept {
    swap(other);
    return *this;
  }
  ~Vec() { clear(); }

  T* data() { return static_cast<T*>(data_); }
  const T* data() const { return static_cast<const T*>(data_); }
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  T* end() { return data() + size_; }
  const T* end() const { return data() + size_; }

  T& operator[](std::size_t i) { return data()[i]; }
  const T& operator[](std::size_t i) const { return data()[i]; }
  const T& front() const { return data()[0]; }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }

  // Returns the new element.
  T& push_back(T value) {
    reserve(size_ + 1);
    ::new (static_cast<void*>(data() + size_)) T(std::move(value));
    return data()[size_++];
  }

  // The values must not be its own.
  LAMINA_NOINLINE void append(const T* values, std::size_t count) {
    reserve(size_ + count);
    for (std::size_t i = 0; i < count; ++i) push_back(values[i]);
  }

  void pop_back() { shorten(size_ - 1); }
  void clear() { shorten(0); }

  void resize(std::size_t count) {
    reserve(count);
    if (count < size_) shorten(count);
    for (std::size_t i = size_; i < count; ++i) ::new (static_cast<void*>(data() + i)) T();
    size_ = count;
  }

 private:
  void reserve(std::size_t count) {
    static_assert(alignof(T) <= alignment);
    constexpr std::size_t width = sizeof(T);  // NOLINT(bugprone-sizeof-expression): of pointers too
    if constexpr (std::is_trivially_copyable_v<T>) {
      make_room(count, width, nullptr);
    } else {
      make_room(count, width, relocate);
    }
  }

  void shorten(std::size_t count) {
    if constexpr (!std::is_trivially_destructible_v<T>) destroy(data() + count, size_ - count);
    size_ = count;
  }

  LAMINA_NOINLINE static void destroy(T* values, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) values[i].~T();
  }

  static void relocate(void* to, void* from, std::size_t count) noexcept {
    T* const old = static_cast<T*>(from);
    for (std::size_t i = 0; i < count; ++i) {
      ::new (static_cast<void*>(static_cast<T*>(to) + i)) T(std::move(old[i]));
    }
    destroy(old, count);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
