// Parses and validates the header of a safetensors file. The file consists of the header's length
// in 8 little-endian bytes, the header, and then the data of all the tensors. The header is JSON:
//
//   {"__metadata__": {"format": "pt"},
//    "fc.bias": {"dtype": "F32", "shape": [10], "data_offsets": [0, 40]}}
//
// The errors here do not name the file, so the caller adds that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors/json.hpp"
#include "lamina/io/stored_type.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The reference implementation of safetensors has the same limit.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

using Metadata = std::map<std::string, std::string>;

// Holds what the header says about one tensor.
struct StoredTensor {
  std::string dtype;
  std::vector<Index> shape;
  // These are the tensor's `data_offsets`, which count from the end of the header.
  Range bytes;
};

struct SafeTensorsHeader {
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;

  Metadata metadata;
  Tensors tensors;
};

// Reads an array of whole numbers, such as a shape. `field` names the array in an error.
LAMINA_LAZY std::vector<Index> read_counts(JsonReader<>& json, std::string_view field) {
  // NumPy has the same limit.
  constexpr std::size_t max_counts = 64;
  std::vector<Index> counts;
  json.read_array([&] {
    if (counts.size() == max_counts) fail(field, " has more than ", max_counts, " numbers");
    counts.push_back(json.read_count());
  });
  return counts;
}

// Throws unless a tensor's offsets span the number of bytes that its type and shape need. A type
// that is newer than this code has no known size, so it may have any number of bytes.
LAMINA_LAZY void check_byte_count(const StoredTensor& tensor) {
  const std::uint64_t width = stored_type(tensor.dtype).bits;
  if (width == 0) return;
  std::uint64_t bits = width;
  for (const Index length : tensor.shape) {
    const auto extent = static_cast<std::uint64_t>(length);
    if (extent > 0 && bits > (std::numeric_limits<std::uint64_t>::max)() / extent) {
      fail("shape ", tensor.shape, " is too large");
    }
    bits *= extent;
  }
  if (bits % 8 != 0) fail(tensor.dtype, ' ', tensor.shape, " is not a whole number of bytes");
  if (bits / 8 != to_size(tensor.bytes.size())) {
    fail(tensor.dtype, ' ', tensor.shape, " takes ", bits / 8, " bytes, but data_offsets span ",
         tensor.bytes.size());
  }
}

LAMINA_LAZY StoredTensor read_tensor_entry(JsonReader<>& json) {
  StoredTensor tensor;
  std::vector<Index> offsets;
  bool has_shape = false;
  json.read_object([&](const std::string& field) {
    if (field == "dtype") {
      tensor.dtype = json.read_string();
    } else if (field == "shape") {
      tensor.shape = read_counts(json, field);
      has_shape = true;
    } else if (field == "data_offsets") {
      offsets = read_counts(json, field);
    } else {
      // The reference implementation ignores unknown fields too.
      json.skip_value();
    }
  });
  if (tensor.dtype.empty()) fail("it has no dtype");
  if (!has_shape) fail("it has no shape");
  if (offsets.size() != 2) fail("it needs two data_offsets");
  if (offsets[0] > offsets[1]) fail("data_offsets ", offsets, " run backwards");
  tensor.bytes = {.begin = offsets[0], .end = offsets[1]};
  check_byte_count(tensor);
  return tensor;
}

// Throws unless the tensors cover the data exactly, with no overlap, gap or trailing bytes.
LAMINA_LAZY void check_coverage(const SafeTensorsHeader& header, std::uint64_t data_bytes) {
  using Named = const SafeTensorsHeader::Tensors::value_type*;
  std::vector<Named> in_order;
  in_order.reserve(header.tensors.size());
  for (const auto& named : header.tensors) in_order.push_back(&named);
  std::sort(in_order.begin(), in_order.end(), [](Named first, Named second) {
    const Range left = first->second.bytes;
    const Range right = second->second.bytes;
    return left.begin != right.begin ? left.begin < right.begin : left.end < right.end;
  });

  Index end = 0;
  for (const Named named : in_order) {
    const auto& [name, tensor] = *named;
    if (tensor.bytes.begin < end) fail("tensor ", in_quotes(name), " overlaps another");
    if (tensor.bytes.begin > end) fail("the data has a hole before tensor ", in_quotes(name));
    end = tensor.bytes.end;
  }
  if (to_size(end) > data_bytes) {
    fail("it is truncated: the tensors take ", end, " bytes, but ", data_bytes,
         " follow the header");
  }
  if (to_size(end) < data_bytes) {
    fail("it has trailing bytes: ", data_bytes - to_size(end), " after the last tensor");
  }
}

// Parses the JSON of a header, and checks it against the number of bytes that follow it.
LAMINA_LAZY SafeTensorsHeader parse_header(std::string_view source, std::uint64_t data_bytes) {
  if (source.starts_with("\xEF\xBB\xBF")) fail("its header starts with a byte-order mark");
  SafeTensorsHeader header;
  JsonReader<> json{source};
  json.read_object([&](const std::string& name) {
    const bool is_tensor = name != "__metadata__";
    try {
      if (is_tensor) {
        header.tensors[name] = read_tensor_entry(json);
      } else if (!json.accept_null()) {
        json.read_object(
            [&](const std::string& key) { header.metadata[key] = json.read_string(); });
      }
    } catch (const Error& error) {
      fail(is_tensor ? "tensor " + in_quotes(name) : name, ": ", error.what());
    }
  });
  json.expect_end();
  check_coverage(header, data_bytes);
  return header;
}

}  // namespace lamina::inline LAMINA_ISA::detail
