// Reads the JSON files in a published model's folder, with errors that name the file.
#pragma once

#include <exception>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace example {

using Json = nlohmann::json;

// Returns `read(json)`, where `json` is the content of the file. Any exception is thrown again with
// the file's name before its message.
auto read_json(const std::filesystem::path& path, const auto& read) {
  try {
    std::ifstream file{path, std::ios::binary};
    if (!file) throw std::runtime_error("cannot open it. Download the model to that folder first");
    return read(Json::parse(file));
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace example
