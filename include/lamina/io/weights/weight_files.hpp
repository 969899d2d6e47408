// Opens the files that `load` reads. They are either one safetensors file, or a model that is split
// as on Hugging Face, into several safetensors files (shards) and a JSON index that lists them.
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

// Holds the content of a model.safetensors.index.json.
struct ShardIndex {
  // This maps each tensor's name to the name of the file that holds it.
  std::map<std::string, std::string> shards;
  // Only the values that are strings are kept.
  Metadata metadata;
};

// Parses an index. The errors do not name the file, so the caller adds that.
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

// Opens one file, or all the shards of an index, and presents them as one set of tensors. Every
// error names the file that the user asked for.
LAMINA_LAZY class WeightFiles {
 public:
  WeightFiles(const std::filesystem::path& path, Residence residence)
      : name_(path_text(path)), residence_(residence) {
    InputFile file{path};
    if (!is_json(file)) {
      add(shards_.try_emplace(name_, path, residence_).first->second);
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
  // Returns the metadata of all the files together. The index takes precedence over the shards.
  const Metadata& metadata() const { return metadata_; }
  // Returns a map from each tensor's name to the file that holds it.
  const std::map<std::string_view, const SafeTensorsReader*>& tensors() const { return tensors_; }
  const SafeTensorsReader& file_of(std::string_view tensor) const { return *tensors_.at(tensor); }

 private:
  // Tells an index from a safetensors file. The latter starts with an 8-byte length whose high
  // bytes are zero, whereas JSON has no zero byte.
  static bool is_json(InputFile& file) {
    std::string start(8, '\0');
    file.read_up_to(start.data(), start.size());
    file.rewind();
    const std::size_t first = start.find_first_not_of(" \t\r\n");
    return start.find('\0') == std::string::npos && first < start.size() && start[first] == '{';
  }

  // Returns the path of a shard, and throws if its name leads out of the index's folder. Symbolic
  // links are allowed, since each file in Hugging Face's cache is a link to another folder.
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
      const auto [shard, is_new] = shards_.try_emplace(name, path_in(folder, name), residence_);
      if (is_new) add(shard->second);
      // This call throws if the shard lacks the tensor.
      shard->second.at(tensor);
    }
    for (const auto& [tensor, shard] : tensors_) {
      if (index.shards.contains(std::string{tensor})) continue;
      fail("it does not list tensor ", in_quotes(tensor), " of ", shard->name());
    }
  }

  std::string name_;
  Residence residence_;
  Metadata metadata_;
  std::map<std::string, SafeTensorsReader> shards_;
  // The keys and the values of this map point into `shards_`.
  std::map<std::string_view, const SafeTensorsReader*> tensors_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
