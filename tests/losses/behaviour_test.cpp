// The losses on their own, with no model: their gradients, their edges and their errors.
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "lamina/losses/losses.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"

namespace behaviour_test {

using namespace lamina;
using namespace support;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <Index... Extents>
using Reals = Batch<Shape<Extents...>, Cpu, double>;
template <Index... Extents>
using Classes = Batch<Shape<Extents...>, Cpu, std::int64_t>;

// Their private members reach the library, which would otherwise pass over them in silence.
template <class... L>
constexpr bool are_seen =
    (detail::is_unmet<decltype(detail::check_requirements<L, Shape<2>, Shape<3>>())> && ...);
static_assert(are_seen<MSELoss, L1Loss, HuberLoss, CrossEntropyLoss, BCEWithLogitsLoss,
                       MultiMarginLoss, ElementwiseLoss<detail::AbsoluteError>>);

struct Scored : LossSum {
  Elements gradient;
};

// The samples are called 10, 11 and so on.
template <class X, class Y>
Scored score(const auto& loss, const X& x, const Y& y) {
  static constexpr std::array<Index, 3> numbers{10, 11, 12};
  using Context =
      detail::LossContext<Tested, double, detail::RowOf<typename X::Shape>, detail::SampleOf<Y>>;
  const auto prediction = x.template to<Tested>();
  const auto target = y.template to<Tested>();
  auto gradient = prediction;
  const LossSum sum = loss.compute(Context{prediction, target, gradient, numbers});
  return {sum, elements(gradient)};
}

void require_slopes(const auto& loss, auto x, const auto& y) {
  constexpr double step = 1e-6;
  const Elements gradient = score(loss, x, y).gradient;
  for (Index i = 0; i < x.size(); ++i) {
    x.data()[i] += step;
    const double above = score(loss, x, y).sum;
    x.data()[i] -= 2 * step;
    const double below = score(loss, x, y).sum;
    x.data()[i] += step;
    REQUIRE(gradient[detail::to_size(i)] == Approx((above - below) / (2 * step)).margin(1e-7));
  }
}

// The root of a target of zero has no finite derivative, which nothing needs.
struct RootError {
  double scale = 1;

  void validate() const {
    if (scale <= 0) throw Error{"RootError needs a positive scale"};
  }

  template <class Number>
  LAMINA_HOST_DEVICE Number operator()(Number prediction, Number target) const {
    return scale * pow(prediction - sqrt(target), 2);
  }
};

TEST_CASE("Each loss's gradient matches finite differences") {
  const auto x = random_batch<Shape<3>, double>(2);
  const Reals<3> shares{{0, 0.25, 0.75}, {1, 0, 0}};
  const CrossEntropyLoss entropy{.weight = {1, 2, 0.5}, .label_smoothing = 0.1};
  require_slopes(entropy, x, Labels{2, 1});
  require_slopes(entropy, x, shares);
  const auto image = random_batch<Shape<3, 1, 2>, double>(1);
  require_slopes(entropy, image, Classes<1, 2>{{{2, -100}}});
  require_slopes(entropy, image, Reals<3, 1, 2>{{{{0, 0.5}}, {{1, 0.25}}, {{0, 0.25}}}});
  require_slopes(MultiMarginLoss{.p = 2, .weight = {1, 2, 0.5}}, x, Labels{2, 1});
  require_slopes(BCEWithLogitsLoss{.pos_weight = {1, 2, 0.5}}, x, shares);
  require_slopes(L1Loss{}, x, shares);
  require_slopes(HuberLoss{.delta = 0.5}, x, shares);
  require_slopes(ElementwiseLoss{RootError{.scale = 3}}, x, shares);
}

TEST_CASE("A user's elementwise loss is a mean over elements, with its own settings") {
  const Reals<3> x{{1, 2, 3}};
  const Scored found = score(ElementwiseLoss{RootError{.scale = 2}}, x, Reals<3>{{0, 4, 1}});
  REQUIRE(found.sum == Approx(10));
  REQUIRE(found.weight == 3);
  REQUIRE(found.classified == 0);
  REQUIRE_THROWS_WITH(score(ElementwiseLoss{RootError{.scale = 0}}, x, x), Contains("positive"));
}

TEST_CASE("Accuracy counts the positions that are not ignored, whatever they weigh") {
  const Reals<2, 3> x{{{1, 0, 0}, {0, 1, 0}}, {{0, 0, 1}, {0, 0, 1}}};
  const Scored some =
      score(CrossEntropyLoss{.weight = {4, 2, 1}}, x, Classes<2>{{0, -100}, {1, 2}});
  REQUIRE(some.weight == 7);
  REQUIRE(some.correct == 2);
  REQUIRE(some.classified == 3);

  const Scored none = score(CrossEntropyLoss{.ignore_index = 1, .label_smoothing = 0.5}, x,
                            Classes<2>{{1, 1}, {1, 1}});
  REQUIRE(none.sum == 0);
  REQUIRE(none.weight == 0);
  REQUIRE(none.classified == 0);
  REQUIRE(none.gradient == Elements(12, 0));
}

TEST_CASE("A step in which every label is ignored changes nothing") {
  TestModel<Linear<19>, Shape<19>> model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1, .weight_decay = 0.5}};
  const auto x = random_batch<Shape<19>>(2).to<Tested>();
  // On a GPU these are a plain step, a recording and a replay.
  for (int step = 0; step < 3; ++step) {
    const auto before = model;
    REQUIRE(std::isnan(loss_of(trainer.step(x, Labels{-100, -100}.to<Tested>()))));
    REQUIRE(same_state(model, before));
  }
}

TEST_CASE("A bad label's error names the sample, the position and the label") {
  const CrossEntropyLoss loss;
  REQUIRE_THROWS_WITH(score(loss, Reals<2, 3>(2), Classes<2>{{0, -100}, {1, 3}}),
                      "sample 11 has label 3 at position 1, but the model's classes are 0 to 2");
  REQUIRE_THROWS_WITH(score(loss, Reals<3, 1, 2>(2), Classes<1, 2>{{{0, -1}}, {{7, 0}}}),
                      Contains("sample 10 has label -1 at row 0, column 1,"));
  REQUIRE_THROWS_WITH(score(MultiMarginLoss{}, Reals<3>(2), Labels{0, -100}),
                      Contains("sample 11 has label -100, but"));
}

TEST_CASE("Labels that fit another axis are refused until dim names it") {
  const Reals<2, 3> x(1);
  const Classes<3> y(1);
  REQUIRE_THROWS_WITH(score(CrossEntropyLoss{}, x, y),
                      Contains("[2, 3]") && Contains("[3]") && Contains("set .dim = 1"));
  REQUIRE(score(CrossEntropyLoss{.dim = -2}, x, y).sum == Approx(3 * std::numbers::ln2));
  for (const int dim : {0, 3, -3}) {
    REQUIRE_THROWS_WITH(score(CrossEntropyLoss{.dim = dim}, x, y), Contains("needs a dim"));
  }
}

TEST_CASE("A loss's settings that are out of range are refused") {
  const Reals<3> x(1);
  const Labels y(1);
  for (const double bad : {-0.5, not_a_number}) {
    REQUIRE_THROWS_WITH(score(CrossEntropyLoss{.weight = {1, bad, 1}}, x, y),
                        Contains("weight must be finite") && Contains("for class 1"));
    REQUIRE_THROWS_WITH(score(CrossEntropyLoss{.label_smoothing = bad}, x, y), Contains("0 to 1"));
    REQUIRE_THROWS_WITH(score(BCEWithLogitsLoss{.pos_weight = {bad}}, x, x),
                        Contains("pos_weight"));
    REQUIRE_THROWS_WITH(score(HuberLoss{.delta = bad}, x, x), Contains("positive delta"));
  }
  const auto two_for_three = Contains("has 2 entries, but the model has 3 classes");
  REQUIRE_THROWS_WITH(score(CrossEntropyLoss{.weight = {1, 1}}, x, y), two_for_three);
  REQUIRE_THROWS_WITH(score(MultiMarginLoss{.weight = {1, 1}}, x, y), two_for_three);
  REQUIRE_THROWS_WITH(score(BCEWithLogitsLoss{.pos_weight = {1, 1}}, x, x), two_for_three);
  REQUIRE_THROWS_WITH(score(CrossEntropyLoss{.ignore_index = 0}, x, x), Contains("cannot ignore"));
  REQUIRE_THROWS_WITH(score(MultiMarginLoss{.p = 3}, x, y), Contains("1 or 2, not 3"));
  REQUIRE_THROWS_WITH(score(MultiMarginLoss{.margin = not_a_number}, x, y), Contains("margin"));
}

TEST_CASE("BCEWithLogitsLoss is right at zero and far from it, and reports its accuracy") {
  const Reals<3> x{{-1000, 0, 1000}, {-1000, 0, 1000}};
  const Scored found =
      score(BCEWithLogitsLoss{.pos_weight = {2}}, x, Reals<3>{{0, 0, 1}, {1, 1, 0}});
  REQUIRE(found.sum == Approx(3000 + 3 * std::numbers::ln2).epsilon(1e-12));
  REQUIRE(found.gradient == Elements{0, 0.5, 0, -2, -1, 1});
  REQUIRE(found.correct == 3);
  REQUIRE(found.classified == 6);
  REQUIRE(score(BCEWithLogitsLoss{}, Reals<>{2.0, -1.0}, Reals<>{0.75, 0.75}).correct == 1);
}

TEST_CASE("An exact prediction has no gradient, and a NaN spoils every loss") {
  const Reals<3> y{{0, 1, 0}};
  REQUIRE(score(L1Loss{}, y, y).gradient == Elements(3, 0));
  REQUIRE(score(HuberLoss{}, y, y).gradient == Elements(3, 0));
  const Reals<3> x{{not_a_number, 1, -1}};
  for (const Scored& found :
       {score(L1Loss{}, x, y), score(HuberLoss{}, x, y), score(CrossEntropyLoss{}, x, y),
        score(MultiMarginLoss{}, x, Labels{1})}) {
    REQUIRE(std::isnan(found.sum));
    REQUIRE(found.correct == 0);
  }
  const Scored binary = score(BCEWithLogitsLoss{}, x, y);
  REQUIRE(std::isnan(binary.sum));
  REQUIRE(binary.correct == 2);
}

}  // namespace behaviour_test
