// Saves a language model's logits twice, from `predict` and from a Generator, for check_text.py.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <lamina/lamina.hpp>
#include <span>
#include <string>

namespace published {

using Ids = lamina::Batch<lamina::Shape<lamina::dynamic>, lamina::Cpu, std::int64_t>;

inline std::span<const std::int64_t> span_of(const Ids& ids) {
  return {ids.data(), static_cast<std::size_t>(ids.size())};
}

// Writes the elements as raw floats.
void write(std::ofstream& file, const auto& logits) {
  file.write(reinterpret_cast<const char*>(logits.data()), logits.size() * 4);
}

// Feeds `tokens` in pieces of 3, 1, 1, 3, 1, 1 and so on, and writes the logits after each piece.
void write_fed(std::ofstream& file, auto& generator, std::span<const std::int64_t> tokens) {
  for (int piece = 0; !tokens.empty(); ++piece) {
    const std::size_t size = (std::min<std::size_t>)(piece % 3 == 0 ? 3 : 1, tokens.size());
    write(file, generator.feed(tokens.first(size)));
    tokens = tokens.subspan(size);
  }
}

}  // namespace published
