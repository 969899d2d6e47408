// The built-in optimisers, and the contract of a user's own.
#include <array>
#include <concepts>
#include <lamina/lamina.hpp>
#include <string_view>
#include <type_traits>

#include "expect.hpp"

namespace api::optim_names {
using namespace lamina;

static_assert(concepts::Optimizer<SGD> && concepts::Optimizer<Adam> && concepts::Optimizer<AdamW>);
static_assert(concepts::Optimizer<RMSprop> && concepts::Optimizer<Adagrad>);
static_assert(concepts::Optimizer<Adadelta> && !concepts::Optimizer<MSELoss>);

// The defaults

constexpr SGD sgd;
static_assert(sgd.lr == 1e-3 && sgd.momentum == 0 && sgd.dampening == 0 && sgd.weight_decay == 0 &&
              !sgd.nesterov);

constexpr Adam adam;
static_assert(adam.lr == 1e-3 && adam.betas == std::array{0.9, 0.999} && adam.eps == 1e-8 &&
              adam.weight_decay == 0);

constexpr AdamW adam_w;
static_assert(adam_w.lr == 1e-3 && adam_w.betas == std::array{0.9, 0.999} && adam_w.eps == 1e-8 &&
              adam_w.weight_decay == 1e-2);

constexpr RMSprop rms;
static_assert(rms.lr == 1e-2 && rms.alpha == 0.99 && rms.eps == 1e-8 && rms.weight_decay == 0 &&
              rms.momentum == 0 && !rms.centered);

constexpr Adagrad adagrad;
static_assert(adagrad.lr == 1e-2 && adagrad.lr_decay == 0 && adagrad.weight_decay == 0 &&
              adagrad.initial_accumulator_value == 0 && adagrad.eps == 1e-10);

constexpr Adadelta adadelta;
static_assert(adadelta.lr == 1 && adadelta.rho == 0.9 && adadelta.eps == 1e-6 &&
              adadelta.weight_decay == 0);

// The fields, in order. A variable would not narrow to anything less than a double.

void with_settings(double x) {
  expect<SGD>(SGD{.lr = x, .momentum = x, .dampening = x, .weight_decay = x, .nesterov = true});
  expect<Adam>(Adam{.lr = x, .betas = {x, x}, .eps = x, .weight_decay = x});
  expect<AdamW>(AdamW{.lr = x, .betas = {x, x}, .eps = x, .weight_decay = x});
  expect<RMSprop>(
      RMSprop{.lr = x, .alpha = x, .eps = x, .weight_decay = x, .momentum = x, .centered = true});
  expect<Adagrad>(
      Adagrad{.lr = x, .lr_decay = x, .weight_decay = x, .initial_accumulator_value = x, .eps = x});
  expect<Adadelta>(Adadelta{.lr = x, .rho = x, .eps = x, .weight_decay = x});
}

// The names of their state are PyTorch's. A checkpoint compares the whole list, so no name can be
// added.

static_assert(SGD::state[0] == "momentum_buffer");
static_assert(Adam::state[0] == "exp_avg" && Adam::state[1] == "exp_avg_sq");
static_assert(AdamW::state[0] == "exp_avg" && AdamW::state[1] == "exp_avg_sq");
static_assert(RMSprop::state[0] == "square_avg" && RMSprop::state[1] == "momentum_buffer" &&
              RMSprop::state[2] == "grad_avg");
static_assert(Adagrad::state[0] == "sum");
static_assert(Adadelta::state[0] == "square_avg" && Adadelta::state[1] == "acc_delta");

static_assert(SGD::state.size() == 1 && Adam::state.size() == 2 && AdamW::state.size() == 2);
static_assert(RMSprop::state.size() == 3 && Adagrad::state.size() == 1 &&
              Adadelta::state.size() == 2);

// An optimiser with every part of the contract, which hands its first updates to a built-in one.
// Its rule has all that such a function can use.

struct OwnRule {
  float rate;

  LAMINA_HOST_DEVICE void operator()(auto& parameter, auto g, auto& v) const {
    v = +g * v - 1 / (-g + 0.5) / 2;
    v += exp(g) + expm1(g) + log(g) + log1p(g) + sqrt(g) + pow(g, 2) + pow(g, v);
    v -= tanh(g) + sigmoid(g) + erf(g) + erfc(g) + sin(g) + cos(g);
    v *= abs(g) + maximum(g, 0) + minimum(g, v);
    v /= 2;
    parameter -= rate * where((g < 0 && g <= v) || !(g > 1 || g >= v) || g == 2 || g != v, v, 0);
  }
};

struct OwnOptimizer {
  double lr = 0.1;
  Index plain_steps = 10;

  static constexpr std::string_view name = "OwnOptimizer";
  void fields(auto&& keep) { keep("plain_steps", plain_steps); }

  static constexpr std::array<std::string_view, 1> state{"velocity"};

  void validate() const {
    if (lr < 0) throw Error{"OwnOptimizer needs an lr of 0 or more"};
  }

  void update(const auto& context) const {
    using Context = std::remove_cvref_t<decltype(context)>;
    static_assert(std::same_as<typename Context::Device, Cpu>);
    static_assert(std::same_as<typename Context::Scalar, float>);

    expect<Index>(context.step());
    expect<View<Shape<dynamic>>>(context.state(0));
    if (context.step() <= plain_steps) {
      SGD{.lr = lr}.update(context);
    } else {
      context.apply(OwnRule{static_cast<float>(lr)}, context.state(0));
    }
  }
};

static_assert(concepts::Optimizer<OwnOptimizer>);

void train_with_it(Model<Linear<2>, Shape<2>>& model, const Batch<Shape<2>>& x) {
  Trainer trainer{model, MSELoss{}, OwnOptimizer{}};
  trainer.step(x, x);
}

}  // namespace api::optim_names
