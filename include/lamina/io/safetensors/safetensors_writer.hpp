// Writes a safetensors file atomically, with a format version and a checksum in its metadata. The
// file consists of the header's length in 8 bytes, a JSON header, and then the tensors' data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/safetensors/checksum.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"
#include "lamina/io/stored_type.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds a tensor in host memory, with the name and the element order that it has in a file.
struct NamedTensor {
  std::string name;
  DType type = DType::f32;
  std::vector<Index> shape;
  Storage<Cpu> values;
};

// Orders the tensors by the size of their elements, largest first. The header is padded to a
// multiple of 8 bytes, so this order aligns every tensor without gaps.
LAMINA_LAZY std::vector<const NamedTensor*> widest_first(const std::vector<NamedTensor>& tensors) {
  std::vector<const NamedTensor*> in_order;
  for (std::size_t width = 8; width > 0; width /= 2) {
    for (const NamedTensor& tensor : tensors) {
      if (size_of(tensor.type) == width) in_order.push_back(&tensor);
    }
  }
  return in_order;
}

// Writes one file: call `add_metadata` for each key, and then `write` once. The same calls always
// give the same bytes. Every error names the file.
//
// Users' layers and callbacks choose names, which may repeat or not be UTF-8. No reader would
// accept such a file, so the writer checks each string as it adds it to the header. Parsing the
// finished header would be simpler, but every program that saves would then have to compile the
// JSON reader.
LAMINA_LAZY class SafeTensorsWriter {
 public:
  explicit SafeTensorsWriter(const std::filesystem::path& path)
      : path_(path), header_(text(header_prefix(), R"(,"format":"pt")")) {}

  // The caller's keys must differ from each other. They are compared only with the writer's own,
  // since comparing all pairs would be slow for a large vocabulary.
  LAMINA_ONE_COPY void add_metadata(std::string_view key, std::string_view value) {
    add_key(key, "__metadata__: ");
    add_string(value, "__metadata__: ");
  }

  void write(const std::vector<NamedTensor>& tensors) {
    const std::vector<const NamedTensor*> in_order = widest_first(tensors);
    finish_header(in_order);
    std::uint32_t crc = header_checksum(header_);
    for (const NamedTensor* tensor : in_order) {
      crc = crc32c(tensor->values.data(), tensor->values.bytes(), crc);
    }
    checksum_text(crc).copy(&header_[before_checksum.size()], checksum_digits);

    AtomicFile file{path_};
    const std::uint64_t length = header_.size();
    file.write(&length, sizeof(length));
    file.write(header_.data(), header_.size());
    for (const NamedTensor* tensor : in_order) {
      file.write(tensor->values.data(), tensor->values.bytes());
    }
    file.commit();
  }

 private:
  // Closes the metadata, describes the tensors, and pads the header to a multiple of 8 bytes.
  void finish_header(const std::vector<const NamedTensor*>& tensors) {
    append(header_, '}');
    keys_.clear();
    push_back(keys_, text("__metadata__"));
    std::size_t end = 0;
    for (const NamedTensor* tensor : tensors) {
      const std::size_t begin = end;
      end += tensor->values.bytes();
      add_key(tensor->name, "");
      push_back(keys_, text(tensor->name));
      append(header_, text(R"({"dtype":")", stored_type(tensor->type).name, R"(","shape":)",
                           tensor->shape, R"(,"data_offsets":[)", begin, ", ", end, "]}"));
    }
    append(header_, '}');
    while (header_.size() % 8 != 0) append(header_, ' ');
    if (header_.size() > max_header_bytes) {
      fail(path_text(path_), ": cannot write it: the header would take ", header_.size(), " bytes");
    }
  }

  // In these three functions, `context` says in an error which part of the header is at fault.
  void add_key(std::string_view key, std::string_view context) {
    append(header_, ',');
    add_string(key, context);
    for (const std::string& other : keys_) {
      if (other == key)
        refuse(context, text("the key ", in_quotes(key), " repeats"), header_.size());
    }
    append(header_, ':');
  }

  void add_string(std::string_view value, std::string_view context) {
    const std::string quoted = json_string(value);
    const std::size_t valid = valid_utf8_size(quoted);
    if (valid < quoted.size()) refuse(context, "a string is not UTF-8", header_.size() + valid);
    append(header_, quoted);
  }

  [[noreturn]] void refuse(std::string_view context, std::string_view cause, std::size_t at) const {
    fail(path_text(path_), ": cannot write it: ", context, cause, " at byte ", at, " of the JSON");
  }

  const std::filesystem::path& path_;
  std::string header_;
  // A new key of the JSON object that is being written must differ from all of these.
  std::vector<std::string> keys_{"lamina_checksum", "lamina_format", "format"};
};

// Writes the tensors and the metadata with a `SafeTensorsWriter`.
LAMINA_LAZY void write_safetensors(const std::filesystem::path& path,
                                   const std::vector<NamedTensor>& tensors,
                                   const Metadata& metadata = {}) {
  SafeTensorsWriter<> writer{path};
  for (const auto& [key, value] : metadata) writer.add_metadata(key, value);
  writer.write(tensors);
}

}  // namespace lamina::inline LAMINA_ISA::detail
