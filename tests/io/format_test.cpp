// fixtures/format_1.safetensors was written by `save` in format version 1. Users have such files,
// so never regenerate it: a new version adds a file and a test of its own.
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/small_model.hpp"
#include "support/catch.hpp"

namespace format_test {

using namespace small_model;
using namespace sample_files;

TEST_CASE("A file of format version 1 opens, value for value") {
  const SafeTensorsFile file{format_1};
  CHECK(file.metadata() == std::map<std::string, std::string>{{"format", "pt"},
                                                              {"lamina_checksum", "c247dbfc"},
                                                              {"lamina_format", "1"}});
  CHECK(file.names().size() == 9);
  CHECK(file.get<Tensor<Shape<>, Cpu, std::int64_t>>(counter)() == 1000);
  for (const auto& [name, shape, values] : known_weights()) {
    CAPTURE(name);
    REQUIRE(file.shape(name) == shape);
    if (shape.size() == 4) CHECK(values_of(file.get<Batch<Shape<3, 2, 2>>>(name)) == values);
    if (shape.size() == 2) CHECK(values_of(file.get<Batch<Shape<4>>>(name)) == values);
    if (shape.size() == 1) CHECK(values_of(file.get<Batch<Shape<>>>(name)) == values);
  }
}

TEST_CASE("A model from a file of format version 1 predicts what PyTorch does") {
  Small model{Seed{1}};
  load(model, format_1);
  Batch<Image> x(1);
  for (Index i = 0; i < x.size(); ++i) x.data()[i] = static_cast<float>(i * i % 7) - 2;
  const auto scores = model.predict(x);
  CHECK(scores(0, 0) == Approx(3.3151228).epsilon(1e-5));
  CHECK(scores(0, 1) == Approx(3.4398994).epsilon(1e-5));
  CHECK(scores(0, 2) == Approx(3.5646761).epsilon(1e-5));
}

TEST_CASE("save writes the bytes of format version 1") {
  Small model{Seed{1}};
  load(model, format_1);
  CHECK((saved(model) == read_file(format_1)));
}

TEST_CASE("The checksum is the CRC32C of the file without bytes 44 to 51") {
  std::string bytes = read_file(format_1);
  const auto written = std::stoul(bytes.substr(44, 8), nullptr, 16);
  bytes.erase(44, 8);
  CHECK(detail::crc32c(bytes.data(), bytes.size()) == written);
}

}  // namespace format_test
