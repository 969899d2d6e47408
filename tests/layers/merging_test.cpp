// Layers that merge or rearrange tensors. Each name is a case of tests/interop/cases/merging.py.
#include "lamina/layers/merging.hpp"

#include <concepts>

#include "lamina/layers/concat.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/layers/reshaping.hpp"
#include "lamina/model/check_gradients.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace merging_test {

using namespace lamina;

template <class A, class B>
using Two = Inputs<Named<"a", A>, Named<"b", B>>;
template <class A, class B, class C>
using Three = Inputs<Named<"a", A>, Named<"b", B>, Named<"c", C>>;

using Row = Shape<19>;
using Shuffle = Sequential<Permute<2, 3, 1>, Permute<1, -1, -2>, Permute<2, 1, 3>, Permute<3, 2, 1>,
                           Reshape<1, -1, 3>, Permute<2, 1, 3>>;

TEST_CASE("Add and Multiply match PyTorch", "[pytorch]") {
  parity::layers<Sequential<Add, Tanh>, Two<Row, Row>>("merging/add");
  parity::layers<Add, Three<Row, Row, Row>>("merging/add_three");
  parity::layers<Multiply, Three<Row, Row, Row>>("merging/multiply");
}

TEST_CASE("Permute and Reshape match PyTorch", "[pytorch]") {
  parity::layers<Shuffle, Shape<2, 3, 17>>("merging/permute");
}

// When the input needs no gradient, each merge with it has one that it must skip.
TEST_CASE("Merges and permutations have the right gradients") {
  using Net = Graph<Node<"a", Linear<4>>, Node<"product", Multiply, "a", "input", "a">,
                    Node<"sum", Add, "input", "product", "a">, Node<"pair", Add, "sum", "a">,
                    Node<"taller", Concat<Dim<2>>, "pair", "input">,
                    Node<"deeper", Concat<>, "taller", "taller">,
                    Node<"mixed", Sequential<Permute<3, 1, 2>, Permute<2, 1, 3>, Permute<3, 2, 1>>>,
                    Node<"rows", Reshape<-1, 8>>, Node<"longer", Concat<>, "rows", "rows">>;
  STATIC_REQUIRE(std::same_as<Model<Net, Shape<2, 3, 4>>::Output, Shape<24, 8>>);
  CHECK(check_gradients<Net, Shape<2, 3, 4>, support::Tested>() < 1e-6);
}

TEST_CASE("Permute transposes or does nothing where that is enough") {
  using detail::AxisOrder;
  STATIC_REQUIRE(AxisOrder<Shape<2, 3, 4>, 1, 2, 0>::transposes);
  STATIC_REQUIRE(AxisOrder<Shape<2, 3, 4>, 0, 2, 1>::transposes);
  STATIC_REQUIRE(AxisOrder<Shape<2, 1, 4>, 2, 1, 0>::transposes);
  STATIC_REQUIRE(!AxisOrder<Shape<2, 3, 4>, 2, 1, 0>::transposes);
  STATIC_REQUIRE(AxisOrder<Shape<2, 3, 4, 5>, 1, 0, 2, 3>::piece == 20);
  STATIC_REQUIRE(!AxisOrder<Shape<1, 3, 4>, 1, 0, 2>::moves);
  STATIC_REQUIRE(!AxisOrder<Shape<>>::moves);
}

}  // namespace merging_test
