// The code of docs/files.md.
#include <filesystem>
#include <iostream>
#include <lamina/lamina.hpp>
#include <string>

namespace manual::files {

using namespace lamina;

using Digit = Shape<1, 28, 28>;
using Classifier = Model<Sequential<Flatten, Linear<10>>, Digit>;

void partial_loads(Classifier& model, const std::filesystem::path& path) {
  load(model, path, {.skip = {"fc"}});              // everything but the head
  load(model, path, {.rename = {{"module", ""}}});  // from DistributedDataParallel
  std::cout << load(model, path, {.strict = false, .skip_mismatched = true}) << '\n';
}

void tensors() {
  const SafeTensorsFile file{"batch.safetensors"};
  const auto x = file.get<Batch<Shape<3, 32, 32>>>("x");  // any number of rows
  const auto y = file.get<Labels>("y");
}

std::string metadata(const Classifier& model, const std::filesystem::path& path) {
  save(model, path, {.metadata = {{"author", "Ada"}, {"licence", "MIT"}}});
  const std::string author = SafeTensorsFile{path}.metadata().at("author");
  return "by " + author;
}

}  // namespace manual::files
