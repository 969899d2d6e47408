// Reads and validates a safetensors file. `load`, checkpoints and the public `SafeTensorsFile` are
// all built on this reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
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
// An extent of `wanted` may be `dynamic`, which matches any extent.
LAMINA_LAZY std::string shape_difference(std::span<const Index> found,
                                         std::span<const Index> wanted) {
  const auto fits = [](Index extent, Index other) { return extent == dynamic || extent == other; };
  if (std::equal(wanted.begin(), wanted.end(), found.begin(), found.end(), fits)) return {};
  std::string shown = text(wanted);
  for (std::size_t at = shown.find('-'); at != std::string::npos; at = shown.find('-')) {
    shown.replace(at, text(dynamic).size(), "dynamic");
  }
  return text("has shape ", found, ", not ", shown);
}

// Says where a reader keeps the tensors of its file.
enum class Residence : std::uint8_t {
  // The whole file is read at once. So the bytes that were checked are the bytes that are used,
  // even if the file changes, and no later read can fail.
  memory,
  // The file stays open, and each tensor is read when it is asked for.
  disk,
};

// Gives the tensors of a safetensors file. Every error names the file. Several threads may call the
// const functions at once.
class SafeTensorsReader {
 public:
  LAMINA_LAZY explicit SafeTensorsReader(const std::filesystem::path& path,
                                         Residence residence = Residence::memory);

  const std::string& name() const { return name_; }
  const Metadata& metadata() const { return header_.metadata; }
  const SafeTensorsHeader::Tensors& tensors() const { return header_.tensors; }

  LAMINA_LAZY std::vector<std::string> tensor_names() const;

  // Returns null if there is no such tensor.
  LAMINA_LAZY const StoredTensor* find(std::string_view tensor) const;

  // Throws if there is no such tensor.
  LAMINA_LAZY const StoredTensor& at(std::string_view tensor) const;

  // Also throws unless the tensor has this shape, whose extents may be `dynamic`, and its
  // elements convert to `type` without loss.
  LAMINA_LAZY const StoredTensor& at(std::string_view tensor, std::span<const Index> shape,
                                     DType type) const;

  // Returns whether a tensor has the same bytes as the one called `other` in `file`.
  LAMINA_LAZY bool has_same_bytes(std::string_view tensor, const SafeTensorsReader& file,
                                  std::string_view other) const {
    const Range own = at(tensor).bytes;
    const Range theirs = file.at(other).bytes;
    bool same = own.size() == theirs.size();
    Storage<Cpu> own_buffer;
    Storage<Cpu> their_buffer;
    for (Index done = 0; same && done < own.size(); done += piece_bytes) {
      const auto a = piece_of({own.begin + done, own.end}, own_buffer);
      const auto b = file.piece_of({theirs.begin + done, theirs.end}, their_buffer);
      same = std::memcmp(a.data(), b.data(), a.size()) == 0;
    }
    return same;
  }

  // Converts a tensor's elements to `type`, and writes them to `values`. The conversion must be
  // lossless, or be from a floating-point type to f32 or i64. Throws if a value does not fit.
  LAMINA_LAZY void read(std::string_view tensor, DType type, void* values) const;

  // Does the same for a range of the elements of a tensor whose type can be converted.
  LAMINA_LAZY void read(std::string_view tensor, Range elements, DType type, void* values) const;

 private:
  // Data is processed in pieces of this size, which stay in the cache.
  static constexpr Index piece_bytes = Index{1} << 16;

  // Returns the first piece of a range of the data. It is read into `buffer` if it is on the disk.
  LAMINA_LAZY std::span<const std::byte> piece_of(Range bytes, Storage<Cpu>& buffer) const {
    const std::size_t count = to_size((std::min)(bytes.size(), piece_bytes));
    if (file_ == nullptr) return {data_.data() + bytes.begin, count};
    buffer.reserve(count);
    file_->read_at(data_start_ + static_cast<std::uint64_t>(bytes.begin), buffer.data(), count);
    return {buffer.data(), count};
  }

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
  // Only one of these two is used, according to the residence.
  Storage<Cpu> data_;
  std::shared_ptr<const InputFile> file_;
  std::uint64_t data_start_ = 0;
};

LAMINA_LAZY SafeTensorsReader::SafeTensorsReader(const std::filesystem::path& path,
                                                 Residence residence)
    : name_(path_text(path)) {
  const auto file = std::make_shared<InputFile>(path);
  const std::string json = read_json(*file);
  data_start_ = sizeof(std::uint64_t) + json.size();
  const std::uint64_t data_bytes = file->size() - data_start_;
  try {
    header_ = parse_header(json, data_bytes);
    if (residence == Residence::memory) data_ = Storage<Cpu>{static_cast<std::size_t>(data_bytes)};
  } catch (const Error& error) {
    file->refuse(error.what());
  }
  file->read(data_.data(), data_.bytes());
  if (residence == Residence::disk) file_ = file;
  try {
    if (!has_version_or_checksum(header_.metadata)) return;
    std::uint32_t crc = header_checksum(json);
    Storage<Cpu> buffer;
    for (Range rest{0, static_cast<Index>(data_bytes)}; rest.size() > 0;
         rest.begin += piece_bytes) {
      const auto piece = piece_of(rest, buffer);
      crc = crc32c(piece.data(), piece.size(), crc);
    }
    verify_checksum(json, crc);
  } catch (const Error& error) {
    file->refuse(error.what());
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
  const auto bits = static_cast<Index>(stored_type(stored.dtype).bits);
  read(tensor, {0, stored.bytes.size() * 8 / bits}, type, values);
}

LAMINA_LAZY void SafeTensorsReader::read(std::string_view tensor, Range elements, DType type,
                                         void* values) const {
  const StoredTensor& stored = at(tensor);
  const StoredType from = stored_type(stored.dtype);
  const auto width = static_cast<Index>(from.bits / 8);
  Range rest{stored.bytes.begin + elements.begin * width,
             stored.bytes.begin + elements.end * width};
  Storage<Cpu> buffer;
  for (std::size_t done = 0; rest.size() > 0; rest.begin += piece_bytes) {
    const auto piece = piece_of(rest, buffer);
    try {
      convert_stored(from, piece, type, static_cast<std::byte*>(values) + done * size_of(type));
    } catch (const Error& error) {
      fail(name_, ": tensor ", in_quotes(tensor), ": ", error.what());
    }
    done += piece.size() / to_size(width);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
