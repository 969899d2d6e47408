// A reference that follows an object when it is moved, and throws once the object is gone.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "lamina/core/error.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// An object that can be tracked has one of these inside it. A move takes the references along, and
// a copy has none. An object that is assigned to keeps its own, unless a move brings others.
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

  // Holds this object's address, or null once it is gone.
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

template <class T>
class TrackedRef {
 public:
  // `inside` is a part of `object`, and `if_gone` is the error's message.
  TrackedRef(T& object, Trackable& inside, const char* if_gone)
      : address_(inside.address()),
        offset_(reinterpret_cast<Byte*>(&inside) - reinterpret_cast<Byte*>(&object)),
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
