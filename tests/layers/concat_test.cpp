// Each name is a case of tests/interop/cases/merging.py.
#include "lamina/layers/concat.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

#include "lamina/layers/conv/pooling.hpp"
#include "lamina/network/graph.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace concat_test {

using namespace lamina;

template <class A, class B>
using Two = Inputs<Named<"a", A>, Named<"b", B>>;
template <class A, class B, class C>
using Three = Inputs<Named<"a", A>, Named<"b", B>, Named<"c", C>>;

TEST_CASE("Concat matches PyTorch", "[pytorch]") {
  parity::layers<Concat<>, Three<Shape<17, 2, 3>, Shape<1, 2, 3>, Shape<3, 2, 3>>>(
      "merging/channels");
  parity::layers<Concat<Dim<-1>>, Two<Shape<2, 3, 1>, Shape<2, 3, 4>>>("merging/width");
  parity::layers<Concat<Dim<2>>, Two<Shape<3, 2>, Shape<3, 5>>>("merging/features");
}

TEST_CASE("Concat stacks images one above another") {
  Batch<Shape<2, 1, 2>> top(1);
  Batch<Shape<2, 2, 2>> bottom(1);
  std::iota(top.begin(), top.end(), 0.0F);
  std::iota(bottom.begin(), bottom.end(), 10.0F);
  const Model<Concat<Dim<2>>, Two<Shape<2, 1, 2>, Shape<2, 2, 2>>, support::Tested> model;
  const auto y = model.predict(std::tuple{top, bottom}).to<Cpu>();
  REQUIRE(std::vector(y.begin(), y.end()) ==
          std::vector<float>{0, 1, 10, 11, 12, 13, 2, 3, 14, 15, 16, 17});
}

TEST_CASE("Joining the channels of images needs no transposition") {
  using Pool = AvgPool2d<3, Stride<1>, Padding<1>>;
  using Net = Graph<Node<"a", Pool>, Node<"joined", Concat<>, "input", "a">, Node<"b", Pool>>;
  const Model<Net, Shape<2, 3, 4>, support::Tested> model;
  const detail::Plan plan =
      detail::make_plan(detail::Access::plans(model).graph, detail::PlanMode::inference);
  const auto transposes = [](const detail::Operation& one) { return one.bindings.rows != 0; };
  // One at each end of the network.
  REQUIRE(std::count_if(plan.forward.begin(), plan.forward.end(), transposes) == 2);
}

}  // namespace concat_test
