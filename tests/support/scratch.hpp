// A temporary folder, and whole files as strings of bytes.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace support {

inline std::string read_file(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream file{path, std::ios::binary};
  if (!file.read(bytes.data(), std::ssize(bytes))) {
    throw std::runtime_error("cannot read " + path.string());
  }
  return bytes;
}

/// A new, empty folder, which is removed with all that it holds. Tests may run at the same time.
class Scratch {
 public:
  Scratch() {
    std::random_device entropy;
    do {
      path_ = std::filesystem::temp_directory_path() / ("lamina-" + std::to_string(entropy()));
    } while (!std::filesystem::create_directory(path_));
  }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Creates or replaces a file, with the folders that lead to it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const {
    std::filesystem::path target = path_ / name;
    std::filesystem::create_directories(target.parent_path());
    std::filesystem::remove(target);  // ext4 waits for the disk when a file is truncated instead
    std::ofstream file{target, std::ios::binary};
    if (!file.write(bytes.data(), std::ssize(bytes)).flush()) {
      throw std::runtime_error("cannot write " + target.string());
    }
    return target;
  }

  /// The names in the folder itself, hidden ones too.
  std::set<std::string> names() const {
    std::set<std::string> result;
    for (const auto& entry : std::filesystem::directory_iterator{path_}) {
      result.insert(entry.path().filename().string());
    }
    return result;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace support
