#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace composition_test {

using namespace lamina;
using namespace support;
using Names = std::vector<std::string>;

TEST_CASE("Parameters are named by position, body and shortcut") {
  using Net = Sequential<Linear<4>, ReLU, Repeat<2, Linear<4, NoBias>>,
                         Residual<Sequential<BatchNorm1d<>>, Linear<4, NoBias>>>;
  REQUIRE(names_in(TestModel<Net, Shape<4>>{}) ==
          Names{"0.weight", "0.bias", "2.0.weight", "2.1.weight", "3.body.0.weight",
                "3.body.0.bias", "3.body.0.running_mean", "3.body.0.running_var",
                "3.body.0.num_batches_tracked", "3.shortcut.weight"});
  STATIC_REQUIRE(TestModel<Net, Shape<4>>::parameter_count == 20 + 2 * 16 + 8 + 16);
  REQUIRE(names_in(TestModel<Linear<4>, Shape<4>>{}) == Names{"weight", "bias"});
}

struct Hidden : Sequential<Linear<4>, ReLU> {};

TEST_CASE("A type that derives from a composition is that composition") {
  REQUIRE(names_in(TestModel<Repeat<2, Hidden>, Shape<4>>{}) ==
          Names{"0.0.weight", "0.0.bias", "1.0.weight", "1.0.bias"});
}

TEST_CASE("Repeat follows a shape that changes") {
  STATIC_REQUIRE(
      std::same_as<TestModel<Repeat<3, MaxPool2d<2>>, Shape<1, 17, 8>>::Output, Shape<1, 2, 1>>);
  STATIC_REQUIRE(TestModel<Repeat<3, Linear<4>>, Shape<2>>::parameter_count == 12 + 20 + 20);
}

TEST_CASE("An empty composition passes its input on") {
  TestModel<Sequential<Sequential<>, Repeat<0, Linear<9>>, Identity>, Shape<4>> model;
  const auto x = random_batch<Shape<4>>(3);
  REQUIRE(elements(model.predict(x)) == elements(x));
  auto pass = model.forward(x, {.input_gradient = true});
  model.backward(pass, random_batch<Shape<4>>(3, 2));
  REQUIRE(elements(pass.input_gradient()) == elements(random_batch<Shape<4>>(3, 2)));
}

template <std::size_t>
struct Each {
  using Type = Residual<Linear<4>>;
};
template <std::size_t... I>
auto spelled_out(std::index_sequence<I...> /*positions*/) {
  return Sequential<typename Each<I>::Type...>{};
}

TEST_CASE("150 layers compile, listed or repeated, and are the same network") {
  const TestModel<decltype(spelled_out(std::make_index_sequence<150>{})), Shape<4>> listed;
  const TestModel<Repeat<150, Each<0>::Type>, Shape<4>> repeated;
  STATIC_REQUIRE(decltype(listed)::parameter_count == Index{150} * 20);
  const auto x = random_batch<Shape<4>>(2);
  REQUIRE(distance(listed.predict(x), repeated.predict(x)) == 0);
  REQUIRE(names_in(listed).back() == "149.body.bias");
}

TEST_CASE("The summary lists each layer's name, shape, parameters and operations") {
  using Net = Sequential<Flatten, Residual<Linear<40>>, ReLU>;
  REQUIRE(TestModel<Net, Shape<4, 10>>{}.summary() ==
          "Name        Layer     Output   Parameters  FLOPs\n"
          "            Input     [4, 10]\n"
          "0           Flatten   [40]              0      0\n"
          "1.body      Linear    [40]          1,640  3,200\n"
          "1.shortcut  Identity  [40]              0      0\n"
          "1           Add       [40]              0     40\n"
          "2           ReLU      [40]              0     40\n"
          "Total                               1,640  3,280\n");
}

}  // namespace composition_test
