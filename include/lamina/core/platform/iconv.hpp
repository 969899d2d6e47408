// Converts text from other encodings to UTF-8 with iconv. On Linux, iconv is part of the C library.
// Elsewhere it is a separate library, which is used only if the program defines LAMINA_WITH_ICONV
// and links it.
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

// `Decoding` is the outcome of `decode_text`. `no_converter` means that this build has no iconv.
enum class Decoding : std::uint8_t { complete, invalid_bytes, unknown_encoding, no_converter };

#if defined(LAMINA_HAS_ICONV)

// Converts `bytes` from `encoding` to UTF-8, and appends the result to `out`. It stops at the first
// bytes that are not valid in that encoding.
LAMINA_LAZY Decoding decode_text(std::string bytes, const std::string& encoding, std::string& out) {
  const auto close = [](iconv_t* opened) { iconv_close(*opened); };
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return Decoding::unknown_encoding;
  const std::unique_ptr<iconv_t, decltype(close)> closer{&converter, close};

  // Some converters hold a letter back until they see whether an accent follows it. The last call
  // passes no input, which flushes that letter.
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
