#include <bit>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "io/small_model.hpp"
#include "support/catch.hpp"

namespace weights_test {

using namespace small_model;
using namespace sample_files;

// The 16-bit types are exact only for values like those of known_weights().
std::string encoded(float value, const std::string& dtype) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (dtype == "F64") return bytes_of<double>({value});
  if (dtype == "BF16") return bytes_of({static_cast<std::uint16_t>(bits >> 16U)});
  if (dtype == "F16") return bytes_of({static_cast<std::uint16_t>((bits >> 13U) - (112U << 10U))});
  return bytes_of({value});
}

// The tensors of fixtures/format_1.safetensors, as another program would store them.
std::vector<Stored> foreign_tensors(const std::string& dtype = "F32") {
  std::vector<Stored> tensors{{counter, "I64", "[]", bytes_of<std::int64_t>({1000})}};
  for (const auto& [name, shape, values] : known_weights()) {
    std::string data;
    for (const float value : values) data += encoded(value, dtype);
    tensors.push_back({name, dtype, detail::text(shape), data});
  }
  return tensors;
}

// The message of a load that fails, which must name the file and leave the model as it was.
std::string error_from(const std::vector<Stored>& tensors) {
  const Scratch scratch;
  const std::filesystem::path path = scratch.write("weights", safetensors_of(tensors));
  Small model{Seed{1}};
  const std::string before = saved(model);
  std::string message = error_of([&] { load(model, path); });
  CHECK_THAT(message, Contains(path.string()));
  CHECK((saved(model) == before));
  return message;
}

TEST_CASE("A saved model loads into another, which then predicts the same") {
  const Scratch scratch;
  const Small original{Seed{1}};
  Small other{Seed{2}};
  const Batch<Image> x{{{{1, 2, 3}, {4, 5, 6}}, {{7, 8, 9}, {0, 1, 0}}, {{2, 0, 3}, {0, 4, 0}}}};
  REQUIRE(values_of(other.predict(x)) != values_of(original.predict(x)));

  save(original, scratch / "weights");
  load(other, scratch / "weights");
  CHECK(values_of(other.predict(x)) == values_of(original.predict(x)));
}

TEST_CASE("load takes a file with no checksum, in any real type") {
  const std::string dtype = GENERATE("F32", "F64", "F16", "BF16");
  std::vector<Stored> tensors = foreign_tensors(dtype);
  if (GENERATE(false, true)) tensors.front() = {counter, dtype, "[]", encoded(1000, dtype)};

  const Scratch scratch;
  Small model{Seed{1}};
  load(model, scratch.write("weights", safetensors_of(tensors)));
  CHECK((saved(model) == read_file(format_1)));
}

TEST_CASE("A model of doubles loads floats and saves doubles") {
  const Scratch scratch;
  Model<Linear<1>, Shape<2>, Cpu, double> model{Seed{1}};
  const std::vector<Stored> tensors{{"weight", "F32", "[1,2]", bytes_of({0.1F, 2.0F})},
                                    {"bias", "F64", "[1]", bytes_of({1e300})}};
  load(model, scratch.write("in", safetensors_of(tensors)));
  save(model, scratch / "out");

  const SafeTensorsFile file{scratch / "out"};
  CHECK(values_of(file.get<Batch<Shape<2>, Cpu, double>>("weight")) ==
        std::vector<double>{0.1F, 2});
  CHECK(file.get<Batch<Shape<>, Cpu, double>>("bias")(0) == 1e300);
}

TEST_CASE("load keeps NaN, infinity, -0 and subnormal values bit for bit") {
  std::vector<Stored> tensors = foreign_tensors();
  tensors.back().data = bytes_of<std::uint32_t>({0x7FC01234, 0xFF800000, 0x80000000});
  tensors[2].data = bytes_of<std::uint32_t>({0x00000001, 0x807FFFFF});
  const Scratch scratch;
  Small model{Seed{1}};
  load(model, scratch.write("weights", safetensors_of(tensors)));
  const std::string bytes = saved(model);
  CHECK(bytes.find(tensors.back().data) != std::string::npos);
  CHECK(bytes.find(tensors[2].data) != std::string::npos);
}

TEST_CASE("A file with [2, 3] for a model's [3, 2] is refused, with the name and both shapes") {
  const Scratch scratch;
  Model<Linear<3>, Shape<2>> model{Seed{1}};
  const auto before = values_of(model.parameters());
  const std::vector<Stored> tensors{
      {"bias", "F32", "[3]", bytes_of<float>({1, 2, 3})},
      {"weight", "F32", "[2,3]", bytes_of<float>({1, 2, 3, 4, 5, 6})}};
  CHECK_THROWS_WITH(load(model, scratch.write("weights", safetensors_of(tensors))),
                    Contains(R"("weight" has shape [2, 3] in the file, but [3, 2] in the model)"));
  CHECK(values_of(model.parameters()) == before);
}

TEST_CASE("load lists every difference and changes nothing") {
  std::vector<Stored> tensors = foreign_tensors();
  tensors[0].shape = "[1]";
  tensors[2].name = "module.0.bias";
  tensors[3].dtype = "I32";
  CHECK_THAT(error_from(tensors),
             Contains(R"(missing from the file: "0.bias")") &&
                 Contains(R"(not in the model: "module.0.bias")") &&
                 Contains(R"("1.weight" has type "I32" in the file, but "F32" in the model)") &&
                 Contains("has shape [1] in the file, but [] in the model"));
}

TEST_CASE("load refuses one tensor too few or too many") {
  std::vector<Stored> tensors = foreign_tensors();
  for (int i = 0; i < 25; ++i) tensors.push_back({"extra" + std::to_string(i), "U8", "[0]", ""});
  CHECK_THAT(error_from(tensors), Contains("not in the model") && Contains("and 5 more"));
  tensors.resize(8);
  CHECK_THAT(error_from(tensors), Contains(R"(missing from the file: "3.bias")"));
}

TEST_CASE("load refuses a value that the model cannot hold and changes nothing") {
  std::vector<Stored> tensors = foreign_tensors("F64");
  SECTION("a weight") {
    tensors.back().data = bytes_of<double>({1, 2, -1e39});
    CHECK_THAT(error_from(tensors), Contains(R"("3.bias")") && Contains("too large for F32"));
  }
  SECTION("a counter") {
    const double count = GENERATE(0.5, 1e19, std::numeric_limits<double>::quiet_NaN());
    tensors.front() = {counter, "F64", "[]", bytes_of({count})};
    CHECK_THAT(error_from(tensors), Contains(counter) && Contains("not a whole number"));
  }
}

TEST_CASE("One flipped bit anywhere in a saved file is an error") {
  const Scratch scratch;
  const std::string bytes = saved(Small{Seed{2}});
  Small model{Seed{1}};
  const std::string before = saved(model);
  std::vector<std::size_t> unnoticed;
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const std::filesystem::path path = scratch.write("weights", with_bit_flipped(bytes, bit));
    if (error_of([&] { load(model, path); }).empty()) unnoticed.push_back(bit);
  }
  CAPTURE(unnoticed);
  CHECK(unnoticed.empty());
  CHECK((saved(model) == before));
}

TEST_CASE("A saved file that is cut anywhere is an error") {
  const Scratch scratch;
  Small model{Seed{1}};
  const std::string bytes = saved(model);
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    REQUIRE_THROWS_WITH(load(model, scratch.write("weights", bytes.substr(0, length))),
                        Contains("truncated"));
  }
}

}  // namespace weights_test
