// Data sets are matched with a model by the names of their columns and classes.
#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/sample_images.hpp"
#include "lamina/data/subset.hpp"
#include "lamina/data/transforms/augment.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "lamina/io/weights/weights.hpp"
#include "lamina/train/averaging.hpp"
#include "support/catch.hpp"
#include "train/flowers.hpp"

namespace matching_cpu_test {

using namespace flowers;
using support::Scratch;

TEST_CASE("A second table scores the same with its columns reordered or a class absent") {
  Student student;
  auto& trainer = student.trainer;
  const auto train = loaded(table(usual));
  const auto reordered = loaded(table(rotated));
  const History history = trainer.fit(train, fully, Validation{reordered});
  const Metrics right = trainer.evaluate(train);
  REQUIRE(right.accuracy == 1);
  CHECK(history.validation.back().loss == right.loss);
  CHECK(trainer.evaluate(reordered).loss == right.loss);

  const auto fewer = loaded(table(rotated, {0, 2}));
  CHECK(trainer.evaluate(fewer).accuracy == 1);
  CHECK(trainer.confusion_matrix(fewer).counts == std::vector<Index>{10, 0, 0, 0, 0, 0, 0, 0, 10});
  CHECK(trainer.evaluate(loaded(table(usual), {.classes = {"rose", "aster", "iris"}})).loss ==
        right.loss);

  const std::string respelled = "WIDTH,Height,length,Species\n" + without_header(table(rotated));
  CHECK(trainer.evaluate(loaded(respelled)).loss == right.loss);
  CHECK(trainer.evaluate(loaded(without_header(table(usual)))).loss == right.loss);
  CHECK(trainer.evaluate(loaded(table(rotated, {0, 1, 2}, {"0", "1", "2"}))).loss == right.loss);
}

TEST_CASE("A later fit on a reordered table takes the steps that the first table would give") {
  const auto train = loaded(table(usual));
  Student plain;
  Student mixed;
  plain.trainer.fit(train, briefly);
  mixed.trainer.fit(train, briefly);
  plain.trainer.fit(loaded(table(usual, {0, 2}), {.classes = species}), briefly);
  mixed.trainer.fit(loaded(table(rotated, {0, 2})), briefly);
  CHECK(support::elements(mixed.model.parameters()) == support::elements(plain.model.parameters()));
}

TEST_CASE("A name that is unknown, missing or repeated is an error that gives it") {
  Student student;
  auto& trainer = student.trainer;
  const auto train = loaded(table(usual));
  const auto stranger = loaded(table(usual, {0, 1, 2}, {"aster", "iris", "tulip"}));
  CHECK_THROWS_WITH(
      trainer.fit(train, briefly, Validation{stranger}),
      Contains("Validation: the data set's classes") && Contains("not in the model: \"tulip\""));
  CHECK(support::elements(student.model.parameters()) ==
        support::elements(Classifier{Seed{1}}.parameters()));

  trainer.fit(train, briefly);
  CHECK_THROWS_WITH(trainer.fit(stranger, briefly),
                    Contains("\"tulip\"") && Contains("model.set_classes({})"));
  CHECK_THROWS_WITH(trainer.evaluate(loaded(table({"length", "age", "height", "species"}))),
                    Contains("not in the model: \"age\"\n  not in the data set: \"width\""));
  CHECK_THROWS_WITH(trainer.evaluate(loaded(table({"width", "width", "height", "species"}))),
                    Contains("several columns are called \"width\""));

  // The last column is the label by default.
  const auto shifted =
      loaded(table({"length", "width", "height", "species", "plot"}), {.inputs = train.columns()});
  CHECK_THROWS_WITH(trainer.evaluate(shifted),
                    Contains("not in the model: \"plot\"\n  not in the data set: \"species\"") &&
                        Contains(".label = model.label_columns()"));
}

TEST_CASE("Repeated names are no error in the order that the model has them") {
  Student student;
  const auto train = loaded("a,a,b,species\n" + without_header(table(usual)));
  student.trainer.fit(train, fully);
  CHECK(student.trainer.evaluate(train).accuracy == 1);
  CHECK_THROWS_WITH(
      student.trainer.evaluate(loaded("b,a,a,species\n" + without_header(table(usual)))),
      Contains("several columns are called \"a\""));
}

TEST_CASE("Labels that are numbers are matched with classes that are numbers") {
  Student listed;
  const Names grades{"1", "2", "3"};
  listed.trainer.fit(loaded(table(usual, {0, 1, 2}, grades), {.classes = grades}), fully);
  CHECK(listed.trainer.evaluate(loaded(table(usual, {0, 1}, grades))).accuracy == 1);
  CHECK_THROWS_WITH(listed.trainer.evaluate(loaded(table(usual, {0, 1}, {"0", "1"}))),
                    Contains("the label 0, which is not among the classes"));

  Student numbered;
  const Names numbers{"0", "1", "2"};
  numbered.trainer.fit(loaded(table(usual, {0, 1, 2}, numbers)), fully);
  const auto reversed = loaded(table(usual, {1, 2}, numbers), {.classes = {"2", "1"}});
  CHECK(numbered.trainer.evaluate(reversed).accuracy == 1);
  CHECK_THROWS_WITH(numbered.trainer.evaluate(loaded(table(usual))),
                    Contains("\"aster\", but the model was fitted on labels that are numbers"));
}

TEST_CASE("A regression's targets are matched by name") {
  const std::string contents = table({"length", "width", "height", "x", "y", "z"});
  Classifier model{Seed{1}};
  Trainer trainer{model, MSELoss{}, SGD{.lr = 0.1}};
  const auto train = loaded<Row>(contents, {.label = {"x", "y", "z"}});
  trainer.fit(train, briefly);
  const auto other =
      loaded<Row>(table({"height", "length", "width", "z", "x", "y"}), {.label = {3, 4, 5}});
  CHECK(trainer.evaluate(other).loss == trainer.evaluate(train).loss);
}

// One sample for each class, which is large in that class's column.
struct OwnData {
  using Input = Row;
  using Target = Of<std::int64_t, Shape<>>;

  static Index size() { return 2; }
  static std::array<const char*, 3> columns() { return {"height", "length", "width"}; }
  static std::vector<std::string_view> classes() { return {"rose", "aster"}; }
  static void read(const auto& sample) {
    sample.input(sample.index) = 2.5F;
    sample.target() = sample.index;
  }
};

TEST_CASE("Names pass through subsets and augment, whose transforms see the model's order") {
  Student student;
  auto& trainer = student.trainer;
  const auto halve_length = [](const auto& context) { context.input()(0) /= 2; };
  const auto prepared = [&](const auto& data) {
    return augment(random_split(std::cref(data), {0.8, 0.2}, Seed{1})[0], halve_length);
  };
  const auto train = loaded(table(usual));
  const auto reordered = loaded(table(rotated), {.classes = {"rose", "aster", "iris"}});
  trainer.fit(prepared(train), fully);
  CHECK(trainer.evaluate(prepared(reordered)).loss == trainer.evaluate(prepared(train)).loss);
  CHECK(trainer.evaluate(subset(OwnData{}, {1, 0})).accuracy == 1);
}

TEST_CASE("Saved weights and checkpoints carry the names") {
  const Scratch scratch;
  const auto train = loaded(table(usual));
  const auto other = loaded(table(rotated, {0, 2}));
  const Checkpoint checkpoint{.directory = scratch / "run", .check_data = false};
  Student first;
  first.trainer.fit(train, {.epochs = 3, .batch_size = 5}, checkpoint);
  save(first.model, scratch / "saved.safetensors");
  const double right =
      first.trainer.evaluate(loaded(table(usual, {0, 2}), {.classes = species})).loss;

  for (const char* file : {"saved.safetensors", "run/best.safetensors"}) {
    Student second;
    load(second.model, scratch / file);
    CHECK(second.trainer.evaluate(other).loss == right);
  }

  Student resumed;
  resumed.trainer.fit(loaded(table(rotated)), {.epochs = 4, .batch_size = 5}, checkpoint);
  Student unbroken;
  unbroken.trainer.fit(train, {.epochs = 4, .batch_size = 5});
  CHECK(support::elements(resumed.model.parameters()) ==
        support::elements(unbroken.model.parameters()));
}

#if defined(LAMINA_WITH_STB)

TEST_CASE("An image folder that lacks a class is matched by its folders' names") {
  using Pixel = Shape<1, 1, 1>;
  const Scratch scratch;
  for (const std::string folder : {"train/dark", "train/light", "test/light", "other/grey"}) {
    const std::string level(1, folder.ends_with("dark") ? '\0' : '\xFF');
    scratch.write(folder + "/1.png", sample_files::png({}, level));
  }
  Model<Sequential<Flatten, Linear<2>>, Pixel> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 1}};
  trainer.fit(load_image_folder<Pixel>(scratch / "train"), {.epochs = 30});
  const auto test = load_image_folder<Pixel>(scratch / "test");
  CHECK(trainer.evaluate(test).accuracy == 1);
  CHECK(evaluate_averaged(model, test).accuracy == 1);
  CHECK_THROWS_WITH(trainer.evaluate(load_image_folder<Pixel>(scratch / "other")),
                    Contains("not in the model: \"grey\""));
}

#endif

}  // namespace matching_cpu_test
