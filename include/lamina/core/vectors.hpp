// Out-of-line forms of three operations on a std::vector, for code that is not hot.
//
// At -O3, g++ inlines all of a vector's allocation code wherever the vector is sized, copied or
// grown, and then optimises each copy. Code that every program compiles, such as the planner, calls
// these functions instead, so that there is one copy for each type of element.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns `std::vector<T>(size)`.
template <class T>
LAMINA_ONE_COPY std::vector<T> vector_of(std::size_t size) {
  return std::vector<T>(size);
}

// Returns a copy of `list`.
template <class T>
LAMINA_ONE_COPY std::vector<T> copy_of(const std::vector<T>& list) {
  return list;
}

// Calls `list.push_back(value)`.
template <class T>
LAMINA_ONE_COPY void push_back(std::vector<T>& list, std::type_identity_t<T> value) {
  list.push_back(std::move(value));
}

}  // namespace lamina::inline LAMINA_ISA::detail
