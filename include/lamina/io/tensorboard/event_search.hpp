// Reads a scalar back from the TensorBoard event files of a folder. A run that resumes uses this to
// check whether a log is its own, by comparing the losses in it with those of its checkpoint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/file/input_file.hpp"
#include "lamina/io/tensorboard/event_file.hpp"

namespace lamina::inline LAMINA_ISA::detail::events {

// Returns the scalar with this tag and step from the newest file that has one. The bytes that come
// before its value depend only on the tag and the step, so a plain search finds it without parsing,
// even after an incomplete record.
LAMINA_LAZY std::optional<float> find_scalar(const std::filesystem::path& folder,
                                             std::string_view tag, Index step) {
  // Encode the event with a dummy value, and drop that value's four bytes to get the search
  // pattern.
  const Message value = value_named(tag).real(2, 0.0F);
  std::string start = Message{}.integer(2, step).message(5, Message{}.message(1, value)).bytes();
  const std::size_t length = start.size();
  start.resize(length - sizeof(float));

  for (std::vector<std::filesystem::path> files = files_in(folder); !files.empty();
       files.pop_back()) {
    InputFile file{files.back()};
    std::string window;
    std::string piece(std::size_t{1} << 16U, '\0');
    while (const std::size_t count = file.read_up_to(piece.data(), piece.size())) {
      // Keep the end of the previous piece, in case a match spans two pieces.
      window.erase(0, window.size() - (std::min)(window.size(), length));
      window.append(piece, 0, count);
      if (const std::size_t at = window.find(start);
          at < window.size() && at + length <= window.size()) {
        return little_endian<float>(reinterpret_cast<const std::byte*>(&window[at + start.size()]));
      }
    }
  }
  return std::nullopt;
}

}  // namespace lamina::inline LAMINA_ISA::detail::events
