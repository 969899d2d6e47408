// Weights as Python's libraries store them: with no counters, in shards, and with ties.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/small_model.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/graph.hpp"
#include "support/catch.hpp"

namespace foreign_weights_test {

using namespace small_model;
using namespace sample_files;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

Stored stored(const std::string& name, const std::string& shape, const Floats& values) {
  std::string data;
  for (const float value : values) data += bytes_of({value});
  return {name, "F32", shape, data};
}

// The tensors of `Small` from `begin` to `end`. The counter is not among them.
std::string shard(std::size_t begin, std::size_t end) {
  const std::vector<Weight> weights = known_weights();
  std::vector<Stored> tensors;
  for (std::size_t i = begin; i < end; ++i) {
    tensors.push_back(stored(weights[i].name, detail::text(weights[i].shape), weights[i].values));
  }
  return safetensors_of(tensors);
}

// An index that puts the first three tensors in the shard "a", and the others in `second`.
std::string index_with(const std::string& second, std::size_t count = 8) {
  std::string json = "{\n  \"metadata\": {\"total_size\": 196},\n  \"weight_map\": {";
  for (std::size_t i = 0; i < count; ++i) {
    json += detail::text(i > 0 ? ", " : "", '"', known_weights()[i].name,
                         "\": ", detail::json_string(i < 3 ? "a" : second));
  }
  return json + "}\n}\n";
}

void check_known_weights(const Small& model) {
  for (const auto& [name, shape, values] : known_weights()) {
    const bool buffer = name.starts_with("1.running");
    CHECK(values_of(buffer ? get_buffer(model, name) : get_parameter(model, name)) == values);
  }
}

TEST_CASE("Weights with no num_batches_tracked load, and the model keeps its count") {
  const Scratch scratch;
  Small model{Seed{1}};
  set_buffer(model, counter, Tensor<Shape<>, Cpu, std::int64_t>{1000});
  const auto path = scratch.write("weights", shard(0, 8));
  CHECK(load(model, path).missing.empty());
  check_known_weights(model);
  CHECK(get_buffer<Shape<>, std::int64_t>(model, counter).item() == 1000);
  CHECK(load(model, path, {.skip = {"*.num_batches_tracked"}}).skipped == Names{counter});
}

TEST_CASE("An index loads with its shards") {
  const Scratch scratch;
  scratch.write("a", shard(0, 3));
  scratch.write("b", shard(3, 8));
  Small model{Seed{1}};
  load(model, scratch.write("model.safetensors.index.json", index_with("b")));
  check_known_weights(model);

#if !defined(_WIN32)
  // Hugging Face's cache has a folder of links to files with other names.
  scratch.write("blobs/1", shard(0, 3));
  scratch.write("blobs/2", shard(3, 8));
  scratch.write("blobs/3", index_with("b"));
  const std::filesystem::path snapshot = scratch / "snapshots/main";
  std::filesystem::create_directories(snapshot);
  std::filesystem::create_symlink("../../blobs/1", snapshot / "a");
  std::filesystem::create_symlink("../../blobs/2", snapshot / "b");
  std::filesystem::create_symlink("../../blobs/3", snapshot / "model.safetensors.index.json");
  Small cached{Seed{1}};
  load(cached, snapshot / "model.safetensors.index.json");
  check_known_weights(cached);
#endif
}

TEST_CASE("An index that disagrees with its folder is refused, and changes nothing") {
  const Scratch scratch;
  scratch.write("model/a", shard(0, 3));
  const std::filesystem::path outside = scratch.write("b", shard(3, 8));
  Small model{Seed{1}};
  const std::string before = saved(model);
  const auto check = [&](const std::string& index, const std::string& b, const std::string& cause) {
    scratch.write("model/b", b);
    CHECK_THROWS_WITH(load(model, scratch.write("model/index.json", index)),
                      Contains("index.json: ") && Contains(cause));
    CHECK((saved(model) == before));
  };
  const std::string rest = shard(3, 8);
  for (const std::string& name : Names{"../b", "./../b", outside.string()}) {
    check(index_with(name), rest, "must lie in the index's folder");
  }
  check(index_with("c"), rest, "c: cannot open it");
  check(index_with("b"), rest.substr(0, rest.size() - 1), "b: it is truncated");
  check(index_with("b"), shard(3, 7), R"(b: there is no tensor "3.bias")");
  check(index_with("b"), shard(2, 8), R"(tensor "1.weight" is in both)");
  check(index_with("b", 7), rest, R"(it does not list tensor "3.bias")");
  check(index_with("b", 7), shard(3, 7), R"(missing from the file: "3.bias")");
  check(R"({"weight_map": {"0.bias": "a", "0.bias": "b"}})", rest, R"("0.bias" repeats)");
  check(R"({"architectures": ["ResNet"]})", rest, R"(no "weight_map")");
}

// "encode" is 3 by 2, and "mix" and "own" are 2 by 2.
using Plain = Linear<2, NoBias>;
using Tied =
    Model<Graph<Node<"encode", Linear<3, NoBias>>, Node<"decode", Transposed<"encode", NoBias>>,
                Node<"mix", Plain>, Node<"again", Shared<"mix">>,
                Node<"back", Transposed<"mix", NoBias>>, Node<"own", Plain>>,
          Shape<2>>;

const Floats square{1, 2, 3, 4};
const Floats tall{1, 2, 3, 4, 5, 6};
const Stored encode = stored("encode.weight", "[3,2]", tall);
const Stored own = stored("own.weight", "[2,2]", square);
Stored square_as(const std::string& node) { return stored(node + ".weight", "[2,2]", square); }

// Checks that the file gives `tall` to "encode", and `square` to "mix" and "own".
LoadReport load_tied(const std::vector<Stored>& tensors, const std::string& metadata = {},
                     const LoadOptions& options = {}) {
  const Scratch scratch;
  const std::string plain = safetensors_of(tensors);
  const std::size_t data = plain.find("}}") + 2;
  const std::string header = R"({"__metadata__":{)" + metadata + "}," + plain.substr(9, data - 9);
  Tied model{Seed{1}};
  LoadReport report =
      load(model, scratch.write("tied", safetensors(header, plain.substr(data))), options);
  CHECK(values_of(get_parameter(model, "encode.weight")) == tall);
  CHECK(values_of(get_parameter(model, "mix.weight")) == square);
  CHECK(values_of(get_parameter(model, "own.weight")) == square);
  return report;
}

TEST_CASE("A weight that save_model stored once loads into each layer that the metadata names") {
  load_tied({encode, square_as("mix")}, R"("own.weight":"mix.weight")");
  const std::string ties = R"("mix.weight":"head.weight","own.weight":"head.weight")";
  CHECK(load_tied({encode, square_as("head")}, ties).unexpected.empty());
  CHECK(load_tied({encode, square_as("head")}, ties, {.skip = {"head"}}).loaded.size() == 3);
  load_tied({encode, square_as("mix")}, R"("fc.weight":"mix.weight")", {.rename = {{"fc", "own"}}});
  CHECK_THROWS_WITH(load_tied({encode, square_as("mix")}, R"("own.weight":"absent")"),
                    Contains(R"(missing from the file: "own.weight")"));
}

TEST_CASE("A shared weight loads from the name of any node that uses it") {
  load_tied({encode, square_as("again"), own}, R"("mix.weight":"again.weight")");
  load_tied({encode, square_as("again"), own});
  load_tied({encode, square_as("mix"), square_as("again"), own});
  const Stored other = stored("again.weight", "[2,2]", {4, 3, 2, 1});
  CHECK_THROWS_WITH(load_tied({encode, square_as("mix"), other, own}),
                    Contains(R"(not in the model: "again.weight")"));
}

TEST_CASE("A Transposed node's matrix loads only if the metadata says that it is the same tensor") {
  load_tied({stored("decode.weight", "[3,2]", tall), square_as("back"), own},
            R"("encode.weight":"decode.weight","mix.weight":"back.weight")");
  CHECK_THROWS_WITH(load_tied({encode, square_as("back"), own}),
                    Contains(R"(missing from the file: "mix.weight")"));
}

}  // namespace foreign_weights_test
