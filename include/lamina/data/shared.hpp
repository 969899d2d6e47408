// Defines helpers that make data sets cheap to copy, by sharing their samples and any data set that
// they wrap.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds an immutable `T` that all copies share. It is never null, because moving a `SharedValue`
// copies it. The pointer inside is to `void`, since each instantiation of `std::shared_ptr` is slow
// to compile.
template <class T>
class SharedValue {
 public:
  explicit SharedValue(T&& value) : SharedValue(new T(std::move(value)), &destroy) {}
  // Refers to a value without owning it. The caller must keep the value alive.
  template <class Other>
  explicit SharedValue(std::reference_wrapper<Other> value)
      : SharedValue(&value.get(), &do_not_destroy) {}

  SharedValue(const SharedValue&) = default;
  SharedValue& operator=(const SharedValue&) = default;

  const T& operator*() const { return *static_cast<const T*>(value_.get()); }
  const T* operator->() const { return static_cast<const T*>(value_.get()); }

 private:
  SharedValue(const void* value, void (*release)(const void*)) : value_(value, release) {}

  static void destroy(const void* value) { delete static_cast<const T*>(value); }
  static void do_not_destroy(const void* /*value*/) {}

  std::shared_ptr<const void> value_;
};

// `Unwrapped` is `T` itself, or the type that it refers to if it is a `std::reference_wrapper`.
template <class T>
using Unwrapped = std::remove_cvref_t<std::unwrap_reference_t<T>>;

// Calls the private constructor of a data set that users can get only from a function, such as
// `subset`.
struct DatasetMaker {
  template <class Data, class... Arguments>
  static Data make(Arguments&&... arguments) {
    return Data(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
