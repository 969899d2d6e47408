#include <cstdint>
#include <string>

#include "io/small_model.hpp"
#include "support/catch.hpp"
#include "support/german_locale.hpp"

namespace locale_test {

using namespace small_model;
using namespace sample_files;

TEST_CASE("Under a German locale a file holds 1000 ungrouped, and loads") {
  const Scratch scratch;
  const Wide model{Seed{1}};
  save(model, scratch / "classic");

  const support::GermanLocale german;
  save(model, scratch / "german");
  const std::string bytes = read_file(scratch / "german");
  CHECK((bytes == read_file(scratch / "classic")));
  CHECK_THAT(bytes.substr(0, 250), Contains("[1000, 20]") && Contains("[0, 80000]"));

  Wide other{Seed{2}};
  load(other, scratch / "german");
  CHECK((values_of(other.parameters()) == values_of(model.parameters())));
}

TEST_CASE("Under a German locale 1.5 parses, and messages have plain numbers") {
  const Scratch scratch;
  write_mnist(scratch);
  scratch.write(train_images, mnist_images(1000));
  scratch.write("real", safetensors(R"({"x":{"scale":1.5,"dtype":"U8","shape":[1000,1],)"
                                    R"("data_offsets":[0,1000]}})",
                                    std::string(1000, 7)));
  const support::GermanLocale german;
  CHECK(SafeTensorsFile{scratch / "real"}.get<Batch<Shape<1>, Cpu, std::uint8_t>>("x")(999, 0) ==
        7);
  CHECK_THROWS_WITH(load_mnist(scratch.path()), Contains("it has 1000 images"));
  CHECK_THROWS_WITH(detail::whole_number(1000.5), Contains("the value 1000.5 "));
}

}  // namespace locale_test
