// Which compile error each mistake in a user's layer gets. compile_fail/own_layer_* show two whole.
#include <array>
#include <concepts>
#include <string_view>

#include "lamina/layers/linear.hpp"
#include "lamina/network/lowering/contract.hpp"
#include "support/catch.hpp"

namespace contract_test {

using namespace lamina;
using Row = Shape<3>;

struct Sound {
  using Output = Row;
  static void forward(const auto& /*context*/) {}
  static void backward(const auto& /*context*/) {}
};
struct NumberAsOutput : Sound {
  using Output = int;
};
struct VariableParameters : Sound {
  static inline std::array parameters{Parameter{.name = "weight"}};
};
struct MemberParameters : Sound {
  std::array<Parameter, 1> parameters{};
};
struct MemberForward : Sound {
  void forward(const auto& /*context*/) const {}
};
struct BareBackward : Sound {
  static void backward() {}
};
struct LikeBuiltIn : Sound {
  static constexpr int traits = 1;
};

struct Unbound {
  static constexpr std::string_view name = "Mine";
};
template <class B>
struct With : Unbound {
  template <concepts::StaticShape In>
  using Bound = B;
};
struct BoolRequirements : With<Sound> {
  template <concepts::StaticShape In>
  static constexpr bool requirements() {
    return In::rank == 1;
  }
};

template <template <class...> class Need, class L, class... In>
constexpr bool gets =
    std::same_as<decltype(detail::check_layer<L, In...>()), detail::UnmetNeed<Need, L, In...>>;

TEST_CASE("Each mistake in a user's layer has its own error, which names the layer") {
  STATIC_REQUIRE(!detail::is_unmet<decltype(detail::check_layer<With<Sound>, Row>())>);
  STATIC_REQUIRE(gets<detail::layer_needs_a_member_template_bound, Unbound, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_another_number_or_type_of_inputs, With<Sound>, Row, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_another_number_or_type_of_inputs, Linear<2>, Row, Row>);
  STATIC_REQUIRE(
      gets<detail::layer_needs_requirements_that_return_a_verdict, BoolRequirements, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_an_output_shape, With<NumberAsOutput>, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_an_output_shape, With<Unbound>, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_constant_parameters, With<VariableParameters>, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_constant_parameters, With<MemberParameters>, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_a_forward_pass, With<MemberForward>, Row>);
  STATIC_REQUIRE(gets<detail::layer_needs_a_backward_pass, With<BareBackward>, Row>);
}

struct Bare : Unbound {
  auto operator()(auto x) const { return x.would_not_compile(); }
};

TEST_CASE("A bare activation is told to go in an ElementwiseLayer, and is not called") {
  STATIC_REQUIRE(
      std::same_as<decltype(detail::check_layer<Bare, Row>()),
                   detail::UnmetNeed<detail::activation_needs_wrapping_in_ElementwiseLayer, Bare>>);
  STATIC_REQUIRE(!detail::HasCallOperator<int>);
}

TEST_CASE("A user's layer is not taken for a built-in one by the names of its members") {
  STATIC_REQUIRE(!detail::HasTraits<LikeBuiltIn>);
  STATIC_REQUIRE(detail::HasTraits<detail::BoundLayer<Linear<2>, Row>>);
}

}  // namespace contract_test
