// Defines a reference that follows its object when that is moved, and throws once it is destroyed.
// A trainer refers to its model in this way.
//
// The object contains a `Trackable`, which shares a heap cell with each `TrackedRef` to it. The
// cell holds the `Trackable`'s address, and its moves and its destructor keep that up to date.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Makes the object that contains it trackable. A move redirects the references to the new object,
// while a copy starts with none. An object that is assigned to keeps its references, unless it is
// move-assigned from an object that has some. Its old references then behave as if it had been
// destroyed.
class Trackable {
 public:
  Trackable() = default;
  Trackable(const Trackable& /*other*/) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns nothing
  Trackable& operator=(const Trackable& /*other*/) { return *this; }
  Trackable(Trackable&& other) noexcept { take_references(other); }
  Trackable& operator=(Trackable&& other) noexcept {
    if (this != &other) take_references(other);
    return *this;
  }
  ~Trackable() { point_at(nullptr); }

  // Returns the shared cell, which holds this object's address, or null after its destruction.
  std::shared_ptr<Trackable* const> address() {
    if (address_ == nullptr) address_ = std::make_shared<Trackable*>(this);
    return address_;
  }

 private:
  void point_at(Trackable* place) noexcept {
    if (address_ != nullptr) *address_ = place;
  }

  void take_references(Trackable& other) noexcept {
    if (other.address_.use_count() <= 1) return;
    point_at(nullptr);
    address_ = std::move(other.address_);
    point_at(this);
  }

  std::shared_ptr<Trackable*> address_;
};

// Refers to a `T` that contains a `Trackable`.
template <class T>
class TrackedRef {
 public:
  // `trackable` must be a subobject of `object`. Dereferencing throws an `Error` with the message
  // `if_gone` once the object has been destroyed.
  TrackedRef(T& object, Trackable& trackable, const char* if_gone)
      : address_(trackable.address()),
        offset_(reinterpret_cast<Byte*>(&trackable) - reinterpret_cast<Byte*>(&object)),
        if_gone_(if_gone) {}

  T& operator*() const {
    if (*address_ == nullptr) fail(if_gone_);
    return *reinterpret_cast<T*>(reinterpret_cast<Byte*>(*address_) - offset_);
  }

 private:
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;

  std::shared_ptr<Trackable* const> address_;
  std::ptrdiff_t offset_;
  const char* if_gone_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
