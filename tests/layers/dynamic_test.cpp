// Layers whose inputs have dynamic extents give the results that they give for static ones.
#include "support/dynamic.hpp"

#include <concepts>
#include <cstdint>
#include <tuple>

#include "lamina/layers/batch_norm.hpp"
#include "lamina/layers/concat.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/embedding.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/layers/recurrent.hpp"
#include "lamina/layers/reshaping.hpp"
#include "lamina/layers/softmax.hpp"
#include "lamina/layers/standardize.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"

namespace dynamic_test {

using namespace lamina;
using support::check_equals_static;
using support::Tested;

using ImageNet = Graph<
    Node<"scaled", Standardize<>>, Node<"norm", Sequential<BatchNorm2d<>, ReLU, Dropout<0.25>>>,
    Node<"deeper", Concat<>, "norm", "input">, Node<"taller", Concat<Dim<2>>, "deeper", "deeper">,
    Node<"wider", Concat<Dim<3>>, "taller", "taller">,
    Node<"moved", Sequential<Permute<2, 3, 1>, Softmax<Dim<2>>, Permute<2, 1, 3>, Permute<3, 2, 1>,
                             Flatten, Reshape<-1, 8>, Linear<2>>>>;

TEST_CASE("Layers on images of dynamic size equal those on static ones") {
  const Model<ImageNet, Shape<2, dynamic, dynamic>, Tested> model{Seed{3}};
  STATIC_REQUIRE(std::same_as<decltype(model)::Output, Shape<dynamic, 2>>);
  check_equals_static<Shape<2, 5, 7>>(model);
  check_equals_static<Shape<2, 1, 3>>(model);
}

using SequenceNet =
    Sequential<PositionEmbedding<MaxLength<9>>,
               LSTM<3, Bidirectional, NumLayers<2>, DropoutRate<0.25>>, Permute<2, 1>,
               BatchNorm1d<>, LogSoftmax<>, Permute<2, 1>, GRU<2, LastStep>>;

TEST_CASE("Layers on sequences of dynamic length equal those on static ones") {
  const Model<SequenceNet, Shape<dynamic, 4>, Tested> model{Seed{3}};
  check_equals_static<Shape<9, 4>>(model);
  check_equals_static<Shape<1, 4>>(model);
  CHECK_THROWS_WITH(
      model.predict(Batch<Shape<dynamic, 4>>(1, 10)),
      Contains("PositionEmbedding (layer \"0\") needs a MaxLength of at least 10, but got 9"));
}

}  // namespace dynamic_test
