// How this compiler spells a type.
#pragma once

#include <cstddef>
#include <string_view>

#include "lamina/core/platform/system.hpp"

namespace lamina::detail {

#if defined(LAMINA_HAS_GNU)
#if defined(__CUDACC__)
inline constexpr std::string_view compiler_name = "nvcc with " __VERSION__;
#else
inline constexpr std::string_view compiler_name = __VERSION__;
#endif

template <class T>
constexpr const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

template <class T>
constexpr std::string_view type_name() {
  const std::string_view signature = signature_with<T>();
  const std::size_t begin = signature.find("T = ") + 4;
  return signature.substr(begin, signature.size() - 1 - begin);
}
#else
inline constexpr std::string_view compiler_name = "another compiler";

template <class T>
constexpr std::string_view type_name() {
  return {};
}
#endif

}  // namespace lamina::detail
