// For each parser, a function that gives it any bytes, and files to start from. libFuzzer calls
// them through main.cpp, and CI through io/mutation_test.cpp.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "io/sample_files.hpp"
#include "io/sample_images.hpp"
#include "lamina/io/checkpoint/record.hpp"
#include "lamina/io/csv/csv.hpp"
#include "lamina/io/images/cifar.hpp"
#include "lamina/io/images/idx.hpp"
#include "lamina/io/images/image_header.hpp"
#include "lamina/io/numpy/npy.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/io/weights/weight_files.hpp"
#include "lamina/sweep/sweep_table.hpp"
#include "lamina/train/callbacks/csv_log.hpp"

namespace fuzz {

using namespace lamina;
using namespace sample_files;
using namespace std::string_literals;

inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error(what);
}

// Whether `read` succeeds. If not, it must throw an Error that names the file.
bool accepts(const Scratch& scratch, const auto& read) {
  const std::string message = error_of(read);
  require(message.empty() || message.starts_with(scratch.path().string()), message);
  return message.empty();
}

// Bytes that start as JSON get the right length before them, so that changes reach the parser.
inline bool read_safetensors(const Scratch& scratch, const std::string& bytes) {
  const std::size_t header_end = bytes.rfind('}') + 1;
  const bool framed = bytes.starts_with('{');
  const std::string file =
      framed ? safetensors(bytes.substr(0, header_end), bytes.substr(header_end)) : bytes;
  return accepts(scratch, [&] {
    const detail::SafeTensorsReader reader{scratch.write("file", file)};
    for (const auto& [name, tensor] : reader.tensors()) {
      const detail::StoredType type = detail::stored_type(tensor.dtype);
      if (!type.is_real() && !type.is_integer()) continue;
      std::vector<std::int64_t> room(detail::to_size(tensor.bytes.size()) * 8 / type.bits);
      reader.read(name, type.is_real() ? detail::DType::f32 : detail::DType::i64, room.data());
    }
  });
}

inline std::vector<std::string> safetensors_seeds() {
  return {safetensors_of({{"a", "F64", "[]", bytes_of<double>({1})}, {"b", "U8", "[1,2]", "ab"}}),
          R"({"__metadata__":{"note":"a\u00e4\ud83d\ude00\n"},)"
          R"("x":{"dtype":"F16","shape":[2],"more":[-1.5e3,{},null],"data_offsets":[0,4]}}abcd)",
          R"({"__metadata__":{"lamina_checksum":"00000000","lamina_format":"1"}})"};
}

inline bool read_idx(const Scratch& scratch, const std::string& bytes) {
  return accepts(scratch, [&] {
    detail::IdxFile file{scratch.write("file", bytes)};
    require(file.bytes() <= 1032 * bytes.size(), "it would allocate more than the file can hold");
    std::vector<std::byte> values(file.bytes());
    file.read(values.data());
  });
}

inline std::vector<std::string> idx_seeds() {
  return {idx({3}, "abc"), idx({2, 1, 2}, "abcdefgh", 0x0B), idx({}, "abcdefgh", 0x0E)};
}

#if defined(LAMINA_WITH_ZLIB)
// Bytes that are not gzip are packed, since a change to packed ones seldom passes the checksum.
inline bool read_gzip(const Scratch& scratch, const std::string& bytes) {
  return read_idx(scratch, bytes.starts_with('\x1F') ? bytes : gzipped(bytes));
}

inline std::vector<std::string> gzip_seeds() {
  const std::string plain = idx({40}, std::string(40, 'a'));
  return {plain, gzipped(plain), gzipped(plain.substr(0, 6)) + gzipped(plain.substr(6))};
}
#endif

inline bool read_npy(const Scratch& scratch, const std::string& bytes) {
  const std::filesystem::path path = scratch.write("file", bytes);
  const auto as = [&](auto zero) {
    return accepts(scratch, [&] {
      detail::NpyFile file{path};
      std::size_t count = 1;
      for (const Index extent : file.shape()) count *= detail::to_size(extent);
      require(count <= bytes.size(), "it would allocate more than the file can hold");
      std::vector<decltype(zero)> values(count);
      file.read(values.data());
    });
  };
  const bool narrow = as(std::uint8_t{});
  const bool whole = as(std::int64_t{});
  const bool real = as(float{});
  require(!narrow || (whole && real), "a wider type refuses what a byte holds");
  return real;
}

inline std::vector<std::string> npy_seeds() {
  return {npy("'<f4'", "(2,)", bytes_of<float>({1, 2.5})),
          npy("'>i2'", "(2, 1, 3)", "abcdefghijkl", true, 2),
          npy("'<u8'", "()", bytes_of<std::uint64_t>({7}), false, 3),
          npy("'<f8'", "(1L, 1L)", bytes_of<double>({3})), npy("'|b1'", "(0, 5)", "")};
}

// The bytes are a file of names, a zero and a file of records.
inline bool read_cifar(const Scratch& scratch, const std::string& bytes) {
  const std::size_t end = (std::min)(bytes.find('\0'), bytes.size());
  const std::string records = bytes.substr((std::min)(end + 1, bytes.size()));
  scratch.write("coarse_label_names.txt", bytes.substr(0, end));
  scratch.write("train.bin", records);
  scratch.write("test.bin", records);
  return accepts(scratch, [&] {
    const auto data = load_cifar100(scratch.path(), {.coarse = true}).test;
    require(detail::to_size(data.size()) * 3074 == records.size(), "a record is lost");
    for (const std::int64_t label : data.labels()) {
      require(label < std::ssize(data.classes()), "a label has no name");
    }
  });
}

inline std::vector<std::string> cifar_seeds() {
  std::string names;
  for (char name = 'a'; name < 'a' + 20; ++name) names += {name, '\n'};
  const std::string record = "\x13\x63" + std::string(3072, 'p');
  return {names + '\0' + record, names + '\0' + record + record};
}

inline bool read_csv(const Scratch& scratch, const std::string& bytes) {
  const std::filesystem::path path = scratch.write("file", bytes);
  const auto check = [](const auto& data) {
    require(data.size() > 0 && data.targets().extent(0) == data.size(), "a target is lost");
    for (const float value : data.inputs()) require(std::isfinite(value), "a value is not finite");
  };
  const CsvOptions named{.label = "kind", .skip = 0, .classes = {"a", "b"}};
  const CsvOptions placed{.label = {0, 1}, .inputs = -1, .header = true, .first_line = 2};
  const bool plain = accepts(scratch, [&] { check(load_csv<Shape<2>>(path)); });
  const bool by_name = accepts(scratch, [&] { check(load_csv<Shape<1>>(path, named)); });
  const bool real = accepts(scratch, [&] { check(load_csv<Shape<1>, Shape<2>>(path, placed)); });
  return plain || by_name || real;
}

inline std::vector<std::string> csv_seeds() {
  return {"x,y,kind\n1,2.5,a\n-3e2,\"1,234\",b\nTRUE,0,b\n",
          "\xEF\xBB\xBFsep=;\r\nTitle;;\r\n;;\r\n\"x\";Y "s +
              ";Kind;\r\n1,5;1.234,5;\"a\"\"\n\xC3\xA9\";\r\n",
          "# note\r1\t2\t0\r\r3\t4\t1\r",
          "\xFF\xFE"s +
              "1\0,\0"
              "2\0,\0=\xD8\0\xDE"s,
          "Title\n# p|q|r\n1|2|3\n",
          "\"x\" \"y\" \"kind\"\n\"1\" 2  3 -1\n\"2\" 4 5 1\n",
          ",0,1,2\n0,5,6,1\n1,7,8,0\n",
          "id,x,kind\n1,3,a\n2,7,b\nTotal,11,b\n"};
}

// The pixels are stb_image's to decode.
inline bool read_image_header(const Scratch&, const std::string& bytes) {
  return error_of([&] {
           const detail::ImageHeader header = detail::read_image_header(bytes);
           require(header.width * header.height <= 8256 * bytes.size(), "it has too many pixels");
           require(header.orientation >= 1 && header.orientation <= 8, "no such orientation");
         })
      .empty();
}

inline std::vector<std::string> image_seeds() {
  return {png({.width = 2, .height = 1, .orientation = 6}, "ab"),
          jpeg(3),
          bmp(),
          gif(),
          tga(true),
          ppm()};
}

// The bytes are the rows of a log that a run resumes at step 2.
inline bool read_log(const Scratch& scratch, const std::string& bytes) {
  const std::string content = std::string{detail::log_header} + bytes;
  const std::filesystem::path path = scratch.write("file", content);
  detail::LoggedRows::agreement_of(path,
                                   {.checkpoints = {}, .batch = {2, 1}, .validation = {3, 1}});
  return accepts(scratch, [&] {
    require(content.starts_with(detail::LoggedRows{path}.up_to(2)), "a row has changed");
  });
}

inline std::vector<std::string> log_seeds() {
  return {"1,1,0.1,2,,,,,,\n2,1,0.1,1,,,,,,\n3,1,0.1,1,1.5,0.5,,,,\n4,2,0"};
}

inline bool read_sweep(const Scratch& scratch, const std::string& bytes) {
  const SweepGrid grid{{"size", {1, 2}}, {"rate", {0.1, 0.5}}, {"kind", {"a", "b"}}};
  return accepts(scratch, [&] {
    detail::SweepTable<> sheet{grid};
    sheet.read(bytes, (scratch / "file").string());
    detail::SweepTable<> again{grid};
    again.read(sheet.csv(), "what it wrote");
    require(again.csv() == sheet.csv(), "it changes when it is written and read");
  });
}

inline std::vector<std::string> sweep_seeds() {
  return {
      "size,rate,kind,status,loss,error\n1,0.1,a,done,0.25,\n1,0.1,'=c,done,1,\n3,0.50,b,failed,,"
      "\"it said "
      "\"\"no\"\", and went on at some length\"\r\n"};
}

inline bool read_shard_index(const Scratch&, const std::string& bytes) {
  return error_of([&] {
           require(!detail::parse_shard_index(bytes).shards.empty(), "it lists no tensor");
         })
      .empty();
}

inline std::vector<std::string> shard_index_seeds() {
  return {R"({"metadata": {"total_size": 8, "head.weight": "embedding.weight"}, "weight_map": )"
          R"({"embedding.weight": "model-00001-of-00002.safetensors", "bias": "b"}})"};
}

// A value in a checkpoint's metadata. Whatever is read must be spelled so that it reads back.
inline bool read_note(const Scratch&, const std::string& bytes) {
  const auto as = [&](auto value) {
    if (!detail::parse_note_text(bytes, value)) return false;
    const std::string words = detail::to_note_text(value);
    require(detail::parse_note_text(words, value) && detail::to_note_text(value) == words, words);
    return true;
  };
  const std::array read{as(Index{}), as(std::optional<double>{}), as(std::vector<double>{}),
                        as(std::array<bool, 2>{})};
  return std::count(read.begin(), read.end(), true) > 0;
}

inline std::vector<std::string> note_seeds() {
  return {"-12345678", "[0.125, 1e-08, nan]", "[true, false]", "none"};
}

struct Target {
  std::string_view name;
  bool (*read)(const Scratch&, const std::string&);
  std::vector<std::string> (*seeds)();
};

inline std::vector<Target> targets() {
  std::vector<Target> all{{"safetensors", read_safetensors, safetensors_seeds},
                          {"shards", read_shard_index, shard_index_seeds},
                          {"idx", read_idx, idx_seeds},
                          {"npy", read_npy, npy_seeds},
                          {"cifar", read_cifar, cifar_seeds},
                          {"csv", read_csv, csv_seeds},
                          {"image", read_image_header, image_seeds},
                          {"log", read_log, log_seeds},
                          {"sweep", read_sweep, sweep_seeds},
                          {"note", read_note, note_seeds}};
#if defined(LAMINA_WITH_ZLIB)
  all.push_back({"gzip", read_gzip, gzip_seeds});
#endif
  return all;
}

}  // namespace fuzz
