#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/safetensors/checksum.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/safetensors/safetensors_header.hpp"
#include "lamina/io/stored_type.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A tensor on its way to a file.
struct NamedTensor {
  std::string name;
  DType type = DType::f32;
  std::vector<Index> shape;
  Storage<Cpu> values;
};

// After a padded header, this order aligns every tensor.
LAMINA_LAZY std::vector<const NamedTensor*> widest_first(std::span<const NamedTensor> tensors) {
  std::vector<const NamedTensor*> in_order;
  for (std::size_t width = 8; width > 0; width /= 2) {
    for (const NamedTensor& tensor : tensors) {
      if (size_of(tensor.type) == width) in_order.push_back(&tensor);
    }
  }
  return in_order;
}

// The padded header, with a blank for the checksum. Throws if it would not be valid.
LAMINA_LAZY std::string header_for(std::span<const NamedTensor* const> tensors,
                                   const Metadata& metadata) {
  std::string header = header_prefix() + R"(,"format":"pt")";
  for (const auto& [key, value] : metadata) {
    header += text(',', json_string(key), ':', json_string(value));
  }
  header += '}';

  std::size_t end = 0;
  for (const NamedTensor* tensor : tensors) {
    const std::size_t begin = end;
    end += tensor->values.bytes();
    header += text(',', json_string(tensor->name), R"(:{"dtype":")", stored_type(tensor->type).name,
                   R"(","shape":)", tensor->shape, R"(,"data_offsets":[)", begin, ", ", end, "]}");
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');

  // Users' layers choose names, which may repeat or not be UTF-8. No reader would take that file.
  if (header.size() > longest_header) fail("the header would take ", header.size(), " bytes");
  parse_header(header, end);
  return header;
}

// Writes a sealed file, atomically. The same arguments always give the same bytes.
LAMINA_LAZY void write_safetensors(const std::filesystem::path& path,
                                   std::span<const NamedTensor> tensors,
                                   const Metadata& metadata = {}) {
  const std::vector<const NamedTensor*> in_order = widest_first(tensors);
  std::string header;
  try {
    header = header_for(in_order, metadata);
  } catch (const Error& error) {
    fail(path_text(path), ": cannot write it: ", error.what());
  }
  std::uint32_t check = check_of_header(header);
  for (const NamedTensor* tensor : in_order) {
    check = crc32c(tensor->values.data(), tensor->values.bytes(), check);
  }
  header.replace(before_checksum.size(), checksum_digits, checksum_text(check));

  AtomicFile file{path};
  const std::uint64_t length = header.size();
  file.write(&length, sizeof(length));
  file.write(header.data(), header.size());
  for (const NamedTensor* tensor : in_order) {
    file.write(tensor->values.data(), tensor->values.bytes());
  }
  file.commit();
}

}  // namespace lamina::inline LAMINA_ISA::detail
