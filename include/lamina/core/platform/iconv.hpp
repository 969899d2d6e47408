// The system's converter of text. Linux has it in the C library. Elsewhere it is a library of its
// own, which a program links if it defines LAMINA_WITH_ICONV.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"

#if (defined(LAMINA_HAS_LINUX) && !defined(__ANDROID__)) || defined(LAMINA_WITH_ICONV)
#include <iconv.h>
#define LAMINA_HAS_ICONV
#endif

namespace lamina::inline LAMINA_ISA::detail {

enum class Decoding : std::uint8_t { complete, invalid_bytes, unknown_encoding, no_converter };

#if defined(LAMINA_HAS_ICONV)

// Appends `bytes` to `out` as UTF-8, up to the first that are not valid in the encoding.
LAMINA_LAZY Decoding decode_text(std::string bytes, const std::string& encoding, std::string& out) {
  const auto close = [](iconv_t* opened) { iconv_close(*opened); };
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return Decoding::unknown_encoding;
  const std::unique_ptr<iconv_t, decltype(close)> closer{&converter, close};

  // Some converters hold a letter back until they see whether an accent follows. A last call with
  // no input gives it.
  char* next = bytes.data();
  std::size_t unread = bytes.size();
  std::string chunk(std::size_t{1} << 16U, '\0');
  for (bool is_last = false; !is_last;) {
    is_last = unread == 0;
    char* end = chunk.data();
    std::size_t room = chunk.size();
    const std::size_t result = iconv(converter, is_last ? nullptr : &next, &unread, &end, &room);
    const bool is_invalid = result == static_cast<std::size_t>(-1) && errno != E2BIG;
    out.append(chunk.data(), end);
    if (is_invalid) return Decoding::invalid_bytes;
  }
  return Decoding::complete;
}

#else

inline Decoding decode_text(std::string_view, const std::string&, std::string&) {
  return Decoding::no_converter;
}

#endif

}  // namespace lamina::inline LAMINA_ISA::detail
