// The built-in losses, and the contracts of a user's own.
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace api::losses_names {
using namespace lamina;

// loss.hpp

static_assert(LossSum{}.sum == 0 && LossSum{}.weight == 0 && LossSum{}.correct == 0 &&
              LossSum{}.classified == 0);

void add_up() {
  LossSum total{.sum = 1.5, .weight = 2.0, .correct = 1.0, .classified = 2.0};
  expect<LossSum&>(total += LossSum{});
}

// The built-in losses

static_assert(concepts::Loss<MSELoss> && concepts::Loss<L1Loss> && concepts::Loss<HuberLoss>);
static_assert(concepts::Loss<CrossEntropyLoss> && concepts::Loss<BCEWithLogitsLoss>);
static_assert(concepts::Loss<MultiMarginLoss> && !concepts::Loss<SGD>);
static_assert(HuberLoss{}.delta == 1 && HuberLoss{.delta = 0.5}.delta == 0.5);
static_assert(CrossEntropyLoss{}.weight.empty() && CrossEntropyLoss{}.ignore_index == -100 &&
              CrossEntropyLoss{}.label_smoothing == 0 && !CrossEntropyLoss{}.dim);
static_assert(BCEWithLogitsLoss{}.pos_weight.empty() && !BCEWithLogitsLoss{}.dim);
static_assert(MultiMarginLoss{}.p == 1 && MultiMarginLoss{}.margin == 1 &&
              MultiMarginLoss{}.weight.empty());

void with_settings() {
  CrossEntropyLoss entropy{.weight = {1, 2}, .ignore_index = 0, .label_smoothing = 0.1, .dim = 1};
  expect<std::vector<double>&>(entropy.weight);
  expect<std::int64_t&>(entropy.ignore_index);
  expect<double&>(entropy.label_smoothing);
  expect<std::optional<int>&>(entropy.dim);

  BCEWithLogitsLoss binary{.pos_weight = {1, 2}, .dim = -1};
  expect<std::vector<double>&>(binary.pos_weight);
  expect<std::optional<int>&>(binary.dim);

  MultiMarginLoss hinge{.p = 2, .margin = 0.5, .weight = {1, 2}};
  expect<int&>(hinge.p);
  expect<double&>(hinge.margin);
  expect<std::vector<double>&>(hinge.weight);
}

// several.hpp

static_assert(Weighted<MSELoss>{}.weight == 1);
static_assert(Weighted<HuberLoss>{.loss = {.delta = 2}, .weight = 0.3}.loss.delta == 2);

void for_several_outputs() {
  expect<Weighted<MSELoss>>(Weighted{MSELoss{}, 0.3});
  expect<Losses<L1Loss, MSELoss>>(Losses{L1Loss{}, Weighted{MSELoss{}, 2}});
}

// elementwise.hpp, with all that such a function can use

struct EveryFunction {
  double scale = 1;

  void validate() const {
    if (scale <= 0) throw Error{"EveryFunction needs a positive scale"};
  }

  LAMINA_HOST_DEVICE auto operator()(auto x, auto target) const {
    auto y = +x * target - 1 / (-x + scale) / 2;
    y += exp(x) + expm1(x) + log(x) + log1p(x) + sqrt(x) + pow(x, 2) + pow(x, target);
    y -= tanh(x) + sigmoid(x) + erf(x) + erfc(x) + sin(x) + cos(x);
    y *= abs(x) + maximum(x, 0) + minimum(x, target);
    y /= 2;
    return where((x < 0 && x <= target) || !(x > 1 || x >= y) || x == 2 || x != y, y, 0);
  }
};

static_assert(concepts::Loss<ElementwiseLoss<EveryFunction>>);
static_assert(ElementwiseLoss<EveryFunction>{.function = {.scale = 2}}.function.scale == 2);

// A loss with every part of the contract, which also hands its context to built-in ones.
struct OwnLoss {
  double factor = 1;

  static constexpr std::string_view name = "OwnLoss";
  static constexpr bool per_sample = true;
  void fields(auto&& keep) { keep("factor", factor); }

  template <concepts::StaticShape Prediction, class Target>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Prediction::rank == 1, "OwnLoss needs a prediction with one axis");
  }

  LossSum compute(const auto& context) const {
    using Context = std::remove_cvref_t<decltype(context)>;
    static_assert(std::same_as<typename Context::Device, Cpu>);
    static_assert(std::same_as<typename Context::Scalar, float>);

    using Rows = Shape<dynamic, 2>;
    expect<View<Rows, Cpu, const float>>(context.prediction());
    expect<View<Rows, Cpu, const float>>(context.target());
    expect<View<Rows>>(context.gradient());
    expect<Index>(context.sample_number(0));

    expect<LossSum>(MSELoss{}.compute(context));
    expect<LossSum>(ElementwiseLoss{EveryFunction{}}.compute(context));
    return {.sum = factor, .weight = 1};
  }
};

static_assert(concepts::Loss<OwnLoss>);

void train_with_it(Model<Linear<2>, Shape<2>>& model, const Batch<Shape<2>>& x) {
  Trainer trainer{model, OwnLoss{}, SGD{}};
  trainer.step(x, x);
}

}  // namespace api::losses_names
