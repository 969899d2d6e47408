// The files that `load` reads: one safetensors file, or a JSON index and the shards that it lists.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "lamina/io/file/input_file.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_reader.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The content of model.safetensors.index.json. The errors here do not name the file.
struct ShardIndex {
  std::map<std::string, std::string> shards;  // the file of each tensor
  Metadata metadata;                          // only the values that are strings
};

LAMINA_LAZY ShardIndex parse_shard_index(std::string_view source) {
  ShardIndex index;
  JsonReader<> json{source};
  json.read_object([&](const std::string& field) {
    if (field == "weight_map") {
      json.read_object([&](const std::string& name) { index.shards[name] = json.read_string(); });
    } else if (field == "metadata" && json.next_is('{')) {
      json.read_object([&](const std::string& key) {
        if (json.next_is('"')) {
          index.metadata[key] = json.read_string();
        } else {
          json.skip_value();
        }
      });
    } else {
      json.skip_value();
    }
  });
  json.expect_end();
  if (index.shards.empty()) fail("it has no \"weight_map\" with tensors");
  return index;
}

// Every error names the file that was asked for.
LAMINA_LAZY class WeightFiles {
 public:
  explicit WeightFiles(const std::filesystem::path& path) : name_(path_text(path)) {
    InputFile file{path};
    if (!is_json(file)) {
      add(shards_.try_emplace(name_, path).first->second);
      return;
    }
    if (file.size() > max_header_bytes) file.refuse("it is too large for an index of shards");
    std::string json(static_cast<std::size_t>(file.size()), ' ');
    file.read(json.data(), json.size());
    try {
      add_shards(parse_shard_index(json), path.parent_path());
    } catch (const Error& error) {
      file.refuse(text("cannot read it as an index of shards: ", error.what()));
    }
  }
  WeightFiles(const WeightFiles&) = delete;
  WeightFiles& operator=(const WeightFiles&) = delete;

  const std::string& name() const { return name_; }
  // The index's metadata, and that of the shards for the keys that it lacks.
  const Metadata& metadata() const { return metadata_; }
  // The file that holds each tensor.
  const std::map<std::string_view, const SafeTensorsReader*>& tensors() const { return tensors_; }
  const SafeTensorsReader& file_of(std::string_view tensor) const { return *tensors_.at(tensor); }

 private:
  // A safetensors file starts with a length, whose high bytes are zero. JSON has no zero byte.
  static bool is_json(InputFile& file) {
    std::string start(8, '\0');
    file.read_up_to(start.data(), start.size());
    file.rewind();
    const std::size_t first = start.find_first_not_of(" \t\r\n");
    return start.find('\0') == std::string::npos && first < start.size() && start[first] == '{';
  }

  // Links are followed, since each file in Hugging Face's cache is a link to another folder.
  static std::filesystem::path path_in(const std::filesystem::path& folder,
                                       const std::string& shard) {
    const std::filesystem::path relative{std::u8string(shard.begin(), shard.end())};
    if (relative.has_root_path() ||
        std::find(relative.begin(), relative.end(), "..") != relative.end()) {
      fail("the shard ", in_quotes(shard), " must lie in the index's folder");
    }
    return folder / relative;
  }

  void add(const SafeTensorsReader& shard) {
    metadata_.insert(shard.metadata().begin(), shard.metadata().end());
    for (const auto& [tensor, stored] : shard.tensors()) {
      const auto [found, is_new] = tensors_.emplace(tensor, &shard);
      if (is_new) continue;
      fail("tensor ", in_quotes(tensor), " is in both ", found->second->name(), " and ",
           shard.name());
    }
  }

  void add_shards(const ShardIndex& index, const std::filesystem::path& folder) {
    metadata_ = index.metadata;
    for (const auto& [tensor, name] : index.shards) {
      const auto [shard, is_new] = shards_.try_emplace(name, path_in(folder, name));
      if (is_new) add(shard->second);
      shard->second.at(tensor);  // throws if the shard lacks it
    }
    for (const auto& [tensor, shard] : tensors_) {
      if (index.shards.contains(std::string{tensor})) continue;
      fail("it does not list tensor ", in_quotes(tensor), " of ", shard->name());
    }
  }

  std::string name_;
  Metadata metadata_;
  std::map<std::string, SafeTensorsReader> shards_;
  std::map<std::string_view, const SafeTensorsReader*> tensors_;  // points into shards_
};

}  // namespace lamina::inline LAMINA_ISA::detail
