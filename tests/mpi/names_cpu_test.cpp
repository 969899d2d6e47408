// What a model takes from its training set is the same on every rank.
#include "mpi/world.hpp"
#include "train/flowers.hpp"

namespace mpi_names_test {

using namespace flowers;
using support::world;

TEST_CASE("Ranks whose files differ in their order take one set of names and statistics", "[any]") {
  using Scaled = Model<Sequential<Standardize<>, Linear<3>>, Row>;
  Scaled model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.3}, MpiAverage{world()}};
  const auto data = loaded(table(world().rank() == 0 ? usual : rotated));
  trainer.fit(data, fully);
  CHECK(model.columns() == Names{"length", "width", "height"});
  CHECK(model.classes() == species);
  CHECK(trainer.evaluate(data).accuracy == 1);
  CHECK(support::same_on_all_ranks(support::all_values(model)));

  Scaled alone;
  fit_standardize(alone, loaded(table(usual)));
  for (const char* name : {"0.mean", "0.std"}) {
    CHECK(support::distance(get_buffer(model, name), get_buffer(alone, name)) < 1e-6);
  }

  const bool last = world().rank() == world().size() - 1;
  const auto odd = loaded(table({"length", last ? "age" : "width", "height", "species"}));
  CHECK_THROWS_WITH(trainer.fit(odd, briefly), Contains("not in the model: \"age\""));
  CHECK_THROWS_WITH(trainer.evaluate(odd), Contains("not in the model: \"age\""));
}

}  // namespace mpi_names_test
