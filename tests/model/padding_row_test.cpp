#include <cstdint>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace padding_row_test {

using namespace lamina;

TEST_CASE("initialize leaves zeros in an embedding's padding row") {
  using Net = Graph<Node<"embed", Embedding<4, 3, PaddingIdx<-2>>>,
                    Node<"again", Shared<"embed">, "input">, Node<"sum", Add, "embed", "again">>;
  support::TestModel<Net, Of<std::int64_t, Shape<2>>> model;
  const auto check = [&](const auto& initialiser) {
    initialize(model, "*", initialiser);
    const auto weight = get_parameter<Shape<4, 3>>(model, "embed.weight");
    CHECK(amax(abs(weight[2])) == 0);
    CHECK(amin(abs(weight.slice(0, 2))) > 0);
    CHECK(amin(abs(weight[3])) > 0);
  };
  check(Constant{1});
  check(Normal{});
  check(Uniform{});
  check(KaimingNormal{});
  check(KaimingUniform{});
  check(XavierNormal{});
  check(XavierUniform{});
}

}  // namespace padding_row_test
