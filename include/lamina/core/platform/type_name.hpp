// Gives the name of a type, for tables and messages. The text differs between compilers, so it must
// never be stored in a file.
#pragma once

#include <string_view>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class Named>
constexpr const char* signature_with() {
#if defined(LAMINA_HAS_GNU)
  return __PRETTY_FUNCTION__;
#else
  return "[Named = a traced layer]";
#endif
}

// Returns the type as the compiler writes it, such as "models::Gate<4>".
template <class Named>
constexpr std::string_view type_name() {
  constexpr std::string_view marker = "Named = ";
  std::string_view name = signature_with<Named>();
  name.remove_prefix(name.find(marker) + marker.size());
  name.remove_suffix(1);
  return name;
}

// Returns the name without its template arguments and its namespaces, such as "Gate".
template <class Named>
constexpr std::string_view short_type_name() {
  std::string_view name = type_name<Named>();
  int depth = 0;
  while (name.ends_with('>') || depth > 0) {
    depth += int{name.back() == '>'} - int{name.back() == '<'};
    name.remove_suffix(1);
  }
  return name.substr(name.rfind(':') + 1);
}

}  // namespace lamina::inline LAMINA_ISA::detail
