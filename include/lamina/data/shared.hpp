// How data sets hold their samples, and each other.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A value that never changes, so that its copies can be one object. It is never empty: a move
// copies. The pointer has no type because each kind of std::shared_ptr is slow to compile.
template <class T>
class Shared {
 public:
  explicit Shared(T&& value) : Shared(new T(std::move(value)), &destroy) {}
  // Only refers to the value.
  template <class Other>
  explicit Shared(std::reference_wrapper<Other> value) : Shared(&value.get(), &leave) {}

  Shared(const Shared&) = default;
  Shared& operator=(const Shared&) = default;

  const T& operator*() const { return *static_cast<const T*>(value_.get()); }
  const T* operator->() const { return static_cast<const T*>(value_.get()); }

 private:
  Shared(const void* value, void (*release)(const void*)) : value_(value, release) {}

  static void destroy(const void* value) { delete static_cast<const T*>(value); }
  static void leave(const void* /*value*/) {}

  std::shared_ptr<const void> value_;
};

// The type of a value, or of what a std::reference_wrapper refers to.
template <class T>
using Unwrapped = std::remove_cvref_t<std::unwrap_reference_t<T>>;

// Calls the private constructor of a data set that users get only from a function.
struct DatasetMaker {
  template <class Data, class... Arguments>
  static Data make(Arguments&&... arguments) {
    return Data(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
