#pragma once

#include <iostream>
#include <lamina/lamina.hpp>
#include <string_view>

/// Whether `body` throws an Error with `text` in it. If not, this says what happened.
bool fails_with(std::string_view text, const auto& body) {
  try {
    body();
    std::cerr << "expected an error with: " << text << '\n';
  } catch (const lamina::Error& error) {
    if (std::string_view{error.what()}.find(text) != std::string_view::npos) return true;
    std::cerr << "expected \"" << text << "\" in: " << error.what() << '\n';
  }
  return false;
}
