// The names that a model keeps: when they are set, and what becomes of them in files.
#include <string>
#include <utility>
#include <vector>

#include "lamina/io/csv/csv.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/io/weights/weights.hpp"
#include "support/catch.hpp"
#include "train/flowers.hpp"

namespace kept_names_cpu_test {

using namespace flowers;
using support::Scratch;

const Names measures{"length", "width", "height"};

TEST_CASE("The first fit sets a model's names, and a failed one does not") {
  Student student;
  const auto too_many = loaded(table(rotated), {.classes = {"daisy", "aster", "iris", "rose"}});
  CHECK_THROWS_WITH(student.trainer.fit(too_many, briefly), Contains("has label 3"));
  CHECK(student.model.columns().empty());
  CHECK(student.model.classes().empty());

  student.trainer.fit(loaded(table(usual)), briefly);
  student.trainer.fit(loaded(table(rotated, {1, 2})), briefly);
  student.trainer.fit(loaded(without_header(table(usual))), briefly);
  const Classifier copy = student.model;
  for (const Classifier* model : {&std::as_const(student.model), &copy}) {
    CHECK(model->columns() == measures);
    CHECK(model->classes() == species);
    CHECK(model->label_columns() == Names{"species"});
  }
}

TEST_CASE("After set_classes, a model is fitted on other classes and its columns still count") {
  Student student;
  student.trainer.fit(loaded(table(usual)), briefly);
  student.model.set_classes({});
  const Names sizes{"long", "wide", "tall"};
  student.trainer.fit(
      loaded("width,height,length,size\n" + without_header(table(rotated, {0, 1, 2}, sizes))),
      fully);
  CHECK(student.model.classes() == Names{"long", "tall", "wide"});
  CHECK(student.model.label_columns() == Names{"size"});
  CHECK(argmax(student.model.predict(Batch<Row>{{0, 2.5, 0}})[0]) == 2);
}

TEST_CASE("to_tensors gives a data set in a model's order") {
  Classifier model;
  model.set_columns(measures);
  model.set_classes(species);
  const auto [x, y] = to_tensors(loaded(table(rotated, {2})), model);
  const auto right = loaded(table(usual, {2}), {.classes = species});
  CHECK(support::elements(x) == support::elements(right.inputs()));
  CHECK(support::elements(y) == support::Elements(10, 2));
}

TEST_CASE("Names that are not one for each element cannot be reordered") {
  struct Windows : CsvDataset<Row> {
    static Names columns() { return {"b", "a"}; }
  };
  Student student;
  student.model.set_columns({"a", "b"});
  CHECK_THROWS_WITH(student.trainer.evaluate(Windows{loaded(table(usual))}),
                    Contains("Give it the model's order: \"a\", \"b\""));
}

TEST_CASE("Any name survives a file, as JSON in its metadata") {
  const Scratch scratch;
  const auto path = scratch / "model.safetensors";
  Classifier model;
  const Names awkward{"a,\"b\"", "", "c\\\n\xC3\xA9"};
  model.set_columns(awkward);
  model.set_classes({"caf\xE9", "tea"});
  save(model, path, {.metadata = {{"classes", "mine"}}});
  const auto metadata = SafeTensorsFile{path}.metadata();
  CHECK(metadata.at("lamina_classes") == R"(["caf\\xe9","tea"])");
  CHECK(metadata.at("classes") == "mine");
  CHECK(metadata.at("lamina_format") == "1");

  Classifier other;
  load(other, path);
  CHECK(other.columns() == awkward);
  const detail::NameKind kind{"classes", detail::class_key<>, ""};
  CHECK(detail::NameFinder{other.classes(), kind}.find("caf\xE9") == 0);
}

TEST_CASE("Columns are loaded with the first layer, and classes with the last") {
  const Scratch scratch;
  Student student;
  student.trainer.fit(loaded(table(usual)), briefly);
  save(student.model, scratch / "named.safetensors");
  save(Classifier{}, scratch / "plain.safetensors");

  Classifier new_head;
  load(new_head, scratch / "named.safetensors", {.skip = {"2"}});
  CHECK(new_head.columns() == measures);
  CHECK(new_head.classes().empty());
  CHECK(new_head.label_columns().empty());

  Classifier new_front;
  new_front.set_columns({"a", "b", "c"});
  load(new_front, scratch / "named.safetensors", {.skip = {"0"}});
  CHECK(new_front.columns() == Names{"a", "b", "c"});
  CHECK(new_front.classes() == species);

  const auto damaged = scratch / "damaged.safetensors";
  const Classifier fresh;
  detail::write_safetensors(damaged, detail::weights_of(detail::Access::core(fresh)),
                            {{"lamina_classes", "[1]"}});
  const auto before = support::elements(student.model.parameters());
  CHECK_THROWS_WITH(load(student.model, damaged),
                    Contains("damaged.safetensors: its lamina_classes is not a list of names"));
  CHECK(student.model.classes() == species);
  CHECK(support::elements(student.model.parameters()) == before);

  load(student.model, scratch / "plain.safetensors");
  CHECK(student.model.columns().empty());
  CHECK(student.model.classes().empty());
}

TEST_CASE("A table to predict from is read in the order of a model's columns") {
  const Scratch scratch;
  Classifier model;
  model.set_columns(measures);
  const auto path = scratch.write("new.csv", "height,id,length,width\n3,a,1,2\n");
  const auto expected = support::elements(Batch<Row>{{1, 2, 3}});
  CHECK(support::elements(load_csv_inputs(path, model)) == expected);
  CHECK(support::elements(load_csv_inputs<Row>(path, {.inputs = model.columns()})) == expected);
  CHECK(support::elements(load_csv_inputs(scratch.write("bare.csv", "1,2,3\n"), model,
                                          {.header = false})) == expected);
  CHECK_THROWS_WITH(load_csv_inputs(scratch.write("bad.csv", "height,age,length\n3,2,1\n"), model),
                    Contains("bad.csv") && Contains("\"width\""));
}

}  // namespace kept_names_cpu_test
