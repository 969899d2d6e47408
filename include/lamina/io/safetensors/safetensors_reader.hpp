// Reads and validates a safetensors file. `load`, checkpoints and the public `SafeTensorsFile` are
// all built on this reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors/checksum.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"
#include "lamina/io/stored_type.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Describes how the shape `found` differs from `wanted`, or returns an empty string if they match.
// The first extent of `wanted` may be `dynamic`, which matches any extent.
LAMINA_LAZY std::string shape_difference(std::span<const Index> found,
                                         std::span<const Index> wanted) {
  const auto fits = [](Index extent, Index other) { return extent == dynamic || extent == other; };
  if (std::equal(wanted.begin(), wanted.end(), found.begin(), found.end(), fits)) return {};
  std::string shown = text(wanted);
  if (!wanted.empty() && wanted[0] == dynamic) shown.replace(1, text(dynamic).size(), "dynamic");
  return text("has shape ", found, ", not ", shown);
}

// Holds a whole safetensors file in memory, so that the bytes that were checked are the bytes that
// are used, even if the file changes. Every error names the file.
class SafeTensorsReader {
 public:
  LAMINA_LAZY explicit SafeTensorsReader(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  const Metadata& metadata() const { return header_.metadata; }
  const SafeTensorsHeader::Tensors& tensors() const { return header_.tensors; }

  LAMINA_LAZY std::vector<std::string> tensor_names() const;

  // Returns null if there is no such tensor.
  LAMINA_LAZY const StoredTensor* find(std::string_view tensor) const;

  // Throws if there is no such tensor.
  LAMINA_LAZY const StoredTensor& at(std::string_view tensor) const;

  // Also throws unless the tensor has this shape, whose first extent may be `dynamic`, and its
  // elements convert to `type` without loss.
  LAMINA_LAZY const StoredTensor& at(std::string_view tensor, std::span<const Index> shape,
                                     DType type) const;

  // Returns a tensor's elements as they are stored.
  LAMINA_LAZY std::span<const std::byte> bytes(std::string_view tensor) const {
    const Range range = at(tensor).bytes;
    return {data_.data() + range.begin, to_size(range.size())};
  }

  // Converts a tensor's elements to `type`, and writes them to `values`. The conversion must be
  // lossless, or be from a floating-point type to f32 or i64. Throws if a value does not fit.
  LAMINA_LAZY void read(std::string_view tensor, DType type, void* values) const;

 private:
  // This is the start of a zip archive whose next fields are zero, read as a length. It is below
  // the limit on a header's size, so a large archive could otherwise pass for a safetensors file.
  static constexpr std::uint64_t zip_signature = 0x04034B50;

  // Reads the header's length, and returns the header.
  LAMINA_LAZY static std::string read_json(InputFile& file) {
    std::uint64_t length = 0;
    if (file.size() < sizeof(length)) {
      file.refuse(text("it is truncated or not safetensors: it has only ", file.size(), " bytes"));
    }
    file.read(&length, sizeof(length));
    if (length == zip_signature ||
        length > (std::min)(max_header_bytes, file.size() - sizeof(length))) {
      file.refuse(explain_length(length, file.size()));
    }
    std::string json(static_cast<std::size_t>(length), ' ');
    file.read(json.data(), json.size());
    return json;
  }

  // Explains why a file's first eight bytes cannot be the length of a header. It recognises the
  // kinds of file that are often passed by mistake.
  LAMINA_LAZY static std::string explain_length(std::uint64_t length, std::uint64_t file_size) {
    const std::string_view start{reinterpret_cast<const char*>(&length), sizeof(length)};
    const bool zip = start.starts_with("PK\3\4");
    // A pickle starts with 0x80 and its protocol number. A header of 640 bytes starts in the same
    // way, so the length must be impossible as well.
    const bool pickle =
        length > max_header_bytes && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
    if (zip || pickle) {
      return text("it is not safetensors but a ", zip ? "zip archive" : "pickle",
                  ", like the .pt and .pth files of torch.save. Export the state_dict in Python: "
                  "safetensors.torch.save_file(torch.load(path, map_location=\"cpu\", "
                  "weights_only=True), \"model.safetensors\")");
    }
    if (start == "version ") {
      return "it is not safetensors but a Git LFS pointer. Fetch the file with `git lfs pull`";
    }
    if (length > max_header_bytes) {
      return text("it is not safetensors: it claims a header of ", length,
                  " bytes, and the limit is ", max_header_bytes);
    }
    return text("it is truncated or not safetensors: it claims a header of ", length,
                " bytes, but has only ", file_size, " in all");
  }

  std::string name_;
  SafeTensorsHeader header_;
  Storage<Cpu> data_;
};

LAMINA_LAZY SafeTensorsReader::SafeTensorsReader(const std::filesystem::path& path)
    : name_(path_text(path)) {
  InputFile file{path};
  const std::string json = read_json(file);
  const std::uint64_t data_bytes = file.size() - sizeof(std::uint64_t) - json.size();
  try {
    header_ = parse_header(json, data_bytes);
    data_ = Storage<Cpu>{static_cast<std::size_t>(data_bytes)};
  } catch (const Error& error) {
    file.refuse(error.what());
  }
  file.read(data_.data(), data_.bytes());
  try {
    verify_checksum(header_.metadata, json, {data_.data(), data_.bytes()});
  } catch (const Error& error) {
    file.refuse(error.what());
  }
}

LAMINA_LAZY std::vector<std::string> SafeTensorsReader::tensor_names() const {
  std::vector<std::string> names;
  for (const auto& [tensor, stored] : tensors()) names.push_back(tensor);
  return names;
}

LAMINA_LAZY const StoredTensor* SafeTensorsReader::find(std::string_view tensor) const {
  const auto found = tensors().find(tensor);
  return found != tensors().end() ? &found->second : nullptr;
}

LAMINA_LAZY const StoredTensor& SafeTensorsReader::at(std::string_view tensor) const {
  if (const StoredTensor* found = find(tensor)) return *found;
  std::vector<std::string> others;
  for (const auto& [other, stored] : tensors()) others.push_back(in_quotes(other));
  fail(name_, ": there is no tensor ", in_quotes(tensor), ". The file has ",
       others.empty() ? "none" : listed(others));
}

LAMINA_LAZY const StoredTensor& SafeTensorsReader::at(std::string_view tensor,
                                                      std::span<const Index> shape,
                                                      DType type) const {
  const StoredTensor& stored = at(tensor);
  const std::string difference = shape_difference(stored.shape, shape);
  if (!difference.empty()) fail(name_, ": tensor ", in_quotes(tensor), ' ', difference);
  if (!widens(stored_type(stored.dtype), type)) {
    fail(name_, ": tensor ", in_quotes(tensor), " has type ", in_quotes(stored.dtype),
         ", which does not widen to ", in_quotes(stored_type(type).name));
  }
  return stored;
}

LAMINA_LAZY void SafeTensorsReader::read(std::string_view tensor, DType type, void* values) const {
  const StoredTensor& stored = at(tensor);
  try {
    convert_stored(stored_type(stored.dtype), bytes(tensor), type, values);
  } catch (const Error& error) {
    fail(name_, ": tensor ", in_quotes(tensor), ": ", error.what());
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
