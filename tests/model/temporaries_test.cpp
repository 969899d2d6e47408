// What gives a view of a named object gives a copy for a temporary, which a loop can outlive.
#include <cstdint>
#include <span>
#include <sstream>
#include <tuple>
#include <type_traits>
#include <utility>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace temporaries_test {

using namespace lamina;
using namespace support;

using Rows = Batch<Shape<3>>;
using Doubling = TestModel<Residual<Identity>, Shape<3>>;

template <class X>
constexpr bool owns =
    std::is_same_v<X, Tensor<typename X::Shape, typename X::Device, typename X::Element>>;

// Freed memory may keep its values, so each result's type is checked too.
void check_owns(const auto& result, const Elements& expected) {
  CHECK(owns<std::remove_cvref_t<decltype(result)>>);
  CHECK(elements(result) == expected);
}

TEST_CASE("A part of a temporary tensor owns its elements") {
  const Doubling model;
  const Rows x{{1, 2, 3}, {4, 5, 6}};
  Elements seen;
  for (const float value : model.predict(x)[0]) seen.push_back(value);
  CHECK(seen == Elements{2, 4, 6});

  const auto make = [&] { return x.to<Tested>(); };
  const auto row = make()[1];
  const auto element = make()[1][2];
  const auto slice = make().slice(1, 2);
  const auto flat = make().reshape<Shape<6>>();
  const auto whole = make().view();
  const auto& scaled = make() *= 2;
  check_owns(row, {4, 5, 6});
  check_owns(element, {6});
  check_owns(slice, {4, 5, 6});
  check_owns(flat, {1, 2, 3, 4, 5, 6});
  check_owns(whole, {1, 2, 3, 4, 5, 6});
  check_owns(scaled, {2, 4, 6, 8, 10, 12});
  CHECK_FALSE(std::is_reference_v<decltype(make() *= 2)>);
  CHECK_THROWS_WITH(make()[2], Contains("index 2 is out of range"));
}

TEST_CASE("A temporary view still sees its tensor") {
  Tensor<Shape<2, 2>, Tested> x;
  fill(x.view().slice(1, 2)[0].reshape<Shape<2, 1>>()[1], 7);
  CHECK(elements(x) == Elements{0, 0, 0, 7});
}

TEST_CASE("An element, a span or a matrix of a temporary tensor outlives it") {
  const auto make = [] { return Rows{{1, 2, 3}, {4, 5, 6}}; };
  const float& element = make()(1, 0);
  const auto all = make().span();
  const auto middle = make().span().subspan(1).first<4>().last(3);
  const auto matrix = as_eigen(make().slice(0, 2));
  const Rows other{{9, 9, 9}, {9, 9, 9}};  // may reuse the memory of any that was freed
  CHECK_FALSE(std::is_reference_v<decltype(make()(1, 0))>);
  CHECK(element == 4);
  CHECK(elements(all) == Elements{1, 2, 3, 4, 5, 6});
  CHECK(elements(middle) == Elements{3, 4, 5});
  CHECK(matrix.sum() == 21);
}

TEST_CASE("A part of a temporary tensor can be passed on within one expression") {
  const auto make = [] { return Rows{{1, 2, 3}, {4, 5, 6}}; };
  CHECK([](View<Shape<3>> row) { return row(2); }(make()[1]) == 6);
  CHECK([](std::span<float> all) { return all[3]; }(make().span()) == 4);
  CHECK([](std::span<const float, 3> row) { return row[0]; }(make()[1].span()) == 4);
  CHECK([](std::span<const float> row) { return row[1]; }(make()[1]) == 5);
  CHECK(std::as_bytes(make().span()).size() == 24);
  std::ostringstream out;
  out << make()[0];
  CHECK(out.str() == "[1., 2., 3.]");
}

TEST_CASE("The results of a temporary pass or model own their elements") {
  Doubling model;
  const Rows x{{1, 2, 3}};
  const auto differentiated = [&] {
    auto pass = model.forward(x, {.input_gradient = true});
    model.backward(pass, x);
    return pass;
  };
  const auto output = model.forward(x).output();
  const auto gradient = differentiated().input_gradient();
  check_owns(output, {2, 4, 6});
  check_owns(gradient, {2, 4, 6});

  using Both = TestModel<Graph<Node<"a", Linear<3>>, Outputs<"input", "a">>, Shape<3>>;
  const Both named;
  const auto [same, product] = Both{}.forward(x).output();
  const auto parameters = Both{}.parameters();
  const auto gradients = Both{}.gradients();
  check_owns(same, {1, 2, 3});
  check_owns(product, elements(std::get<1>(named.predict(x))));
  check_owns(parameters, elements(named.parameters()));
  check_owns(gradients, elements(named.gradients()));
}

TEST_CASE("A temporary trainer gives copies of its settings") {
  using Temporary = Trainer<TestModel<Linear<3>, Shape<3>>, MSELoss, SGD>;
  STATIC_REQUIRE(std::is_same_v<decltype(std::declval<Temporary>().optimizer()), SGD>);
  STATIC_REQUIRE(std::is_same_v<decltype(std::declval<Temporary>().group("*")), SGD>);
}

}  // namespace temporaries_test
