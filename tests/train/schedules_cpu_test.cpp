#include <array>
#include <concepts>
#include <limits>
#include <string>
#include <string_view>

#include "lamina/optim/adagrad.hpp"
#include "lamina/optim/adam.hpp"
#include "lamina/optim/rmsprop.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/callbacks/callback.hpp"
#include "lamina/train/schedules/schedules.hpp"
#include "support/catch.hpp"
#include "support/recording.hpp"

namespace schedules_cpu_test {

using namespace lamina;

constexpr Index ticks = 24;
constexpr std::array group_rates{0.5, 0.02};
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// A run in which what `per` names goes from 0 to 23, and the other count does not.
Progress at(Index tick, Per per = Per::batch) {
  if (per == Per::batch) return {.epoch = tick / 6, .epochs = 4, .step = tick, .steps = ticks};
  return {.epoch = tick, .epochs = ticks, .step = tick * 3 + tick % 3, .steps = ticks * 3};
}

double momentum_of(const SGD& optimizer) { return optimizer.momentum; }
double momentum_of(const Adam& optimizer) { return optimizer.betas[0]; }

struct Trace {
  parity::Elements rates;
  parity::Elements momenta;

  template <class O>
  void add(const auto& event, const auto&... schedules) {
    for (const double rate : group_rates) {
      O optimizer{.lr = rate};
      (detail::PartAccess::adjust(schedules, optimizer, event), ...);
      rates.push_back(optimizer.lr);
      momenta.push_back(momentum_of(optimizer));
    }
  }

  void expect(parity::Recording& recording) const {
    recording.expect("rates", rates);
    recording.expect("momenta", momenta);
    recording.expect_nothing_else();
  }
};

template <class O = SGD>
void compare_in(Per per, std::string_view name, auto... schedules) {
  ((schedules.per = per), ...);
  Trace trace;
  for (Index tick = 0; tick < ticks; ++tick) trace.add<O>(at(tick, per), schedules...);
  parity::Recording recording{name, detail::DType::f64};
  trace.expect(recording);
}

template <class O = SGD>
void compare(std::string_view name, const auto&... schedules) {
  compare_in<O>(Per::batch, name, schedules...);
  compare_in<O>(Per::epoch, name, schedules...);
}

// Also checks that the momentum can take the path that the rate takes.
void compare_alone(std::string_view name, auto schedule) {
  compare(name, schedule);
  schedule.drive = Drive::momentum;
  parity::Elements momenta;
  for (Index tick = 0; tick < ticks; ++tick) {
    for (const double start : group_rates) {
      SGD optimizer{.lr = 1, .momentum = start};
      schedule.adjust(optimizer, at(tick));
      REQUIRE(optimizer.lr == 1);
      momenta.push_back(optimizer.momentum);
    }
  }
  parity::Recording{name, detail::DType::f64}.expect("rates", momenta);
}

TEST_CASE("Schedules match PyTorch, by batch and by epoch, alone and chained", "[pytorch]") {
  const StepLR step{.step_size = 5};
  const MultiStepLR multi_step{.milestones = {17, 0, 4, 4, 9}, .gamma = 0.7};
  const ExponentialLR exponential{.gamma = 0.9};
  const PolynomialLR polynomial{.total_iters = 0, .power = 0.9};
  const LinearLR warm_up{.start_factor = 0.1, .end_factor = 0.8, .total_iters = 7};
  compare_alone("schedules/step", step);
  compare_alone("schedules/multi_step", multi_step);
  compare_alone("schedules/exponential", exponential);
  compare_alone("schedules/polynomial", polynomial);
  compare_alone("schedules/polynomial_defaults", PolynomialLR{});
  compare_alone("schedules/linear", warm_up);
  compare_alone("schedules/linear_defaults", LinearLR{});
  compare_alone("schedules/piecewise",
                PiecewiseLinearLR{.milestones = {2, 6, 7, 20}, .factors = {0.25, 2, 1, 0}});
  compare_alone("schedules/cosine", CosineAnnealingLR{.T_max = 10, .eta_min = 0.01});
  compare_alone("schedules/restarts", CosineAnnealingWarmRestarts{.T_0 = 5});
  compare_alone("schedules/restarts_growing",
                CosineAnnealingWarmRestarts{.T_0 = 2, .T_mult = 3, .eta_min = 0.01});
  compare("schedules/warm_cosine", warm_up, CosineAnnealingLR{});
  compare("schedules/chain", exponential, multi_step, step, polynomial);
}

TEST_CASE("OneCycleLR matches PyTorch's rate and momentum", "[pytorch]") {
  compare("schedules/one_cycle", OneCycleLR{});
  compare<Adam>("schedules/one_cycle_adam", OneCycleLR{.max_lr = 0.3, .total_steps = 30});
  compare("schedules/one_cycle_no_rise", OneCycleLR{.pct_start = 0, .cycle_momentum = false});
  compare("schedules/one_cycle", OneCycleLR{.cycle_momentum = false},
          OneCycleLR{.drive = Drive::momentum});
  compare_in(Per::batch, "schedules/one_cycle_three_phases",
             OneCycleLR{.epochs = 5,
                        .steps_per_epoch = 5,
                        .pct_start = 0.35,
                        .anneal_strategy = AnnealStrategy::linear,
                        .base_momentum = 0.5,
                        .max_momentum = 0.7,
                        .div_factor = 10,
                        .final_div_factor = 4,
                        .three_phase = true});
}

TEST_CASE("A cycle whose rise has no length starts at its peak") {
  SGD optimizer{.lr = 2};
  OneCycleLR{.pct_start = 0.25}.adjust(optimizer, {.steps = 4});
  REQUIRE(optimizer.lr == 2);
}

using detail::PartAccess;
using PlateauState = detail::StateOf<ReduceLROnPlateau>::Type;

struct PlateauEvent : Progress {
  PlateauState& state;
};

// The figures that the schedule should not watch never improve.
void report(const ReduceLROnPlateau& plateau, PlateauState& state, double figure) {
  PlateauEvent event{{}, state};
  event.loss = 0.5;
  event.metrics = {.loss = 0.5, .accuracy = 0.5};
  event.validation = event.metrics;
  double& of_epoch =
      plateau.monitor == Monitor::loss ? event.validation->loss : event.validation->accuracy;
  (plateau.per == Per::batch ? event.loss : of_epoch) = figure;
  PartAccess::on_step_end(plateau, event);
  PartAccess::on_epoch_end(plateau, event);
}

void compare_plateau(std::string_view name, const ReduceLROnPlateau& plateau) {
  parity::Recording recording{name, detail::DType::f64};
  PlateauState state;
  Trace trace;
  for (const double figure : recording.get<Tensor<Shape<ticks>, Cpu, double>>("figures")) {
    trace.add<SGD>(PlateauEvent{{}, state}, plateau);
    report(plateau, state, figure);

    // As on resuming, only what `fields` lists goes on.
    PlateauState resumed;
    resumed.fields([&]<class T>(std::string_view wanted, T& to) {
      state.fields([&]<class U>(std::string_view key, const U& from) {
        if constexpr (std::same_as<T, U>) to = key == wanted ? from : to;
      });
    });
    state = resumed;
  }
  trace.expect(recording);
}

TEST_CASE("ReduceLROnPlateau matches PyTorch in each group", "[pytorch]") {
  compare_plateau("schedules/plateau_defaults", {});
  compare_plateau(
      "schedules/plateau_floor",
      {.factor = 0.5, .patience = 1, .threshold = 0.05, .cooldown = 1, .min_lr = 0.015});
  compare_plateau("schedules/plateau_above_a_rate",
                  {.factor = 0.5, .patience = 1, .min_lr = 0.1, .per = Per::batch});
  compare_plateau("schedules/plateau_eps", {.factor = 0.5,
                                            .patience = 0,
                                            .threshold = 0.25,
                                            .threshold_mode = ThresholdMode::abs,
                                            .eps = 0.004});
  compare_plateau("schedules/plateau_accuracy",
                  {.monitor = Monitor::accuracy, .factor = 0.5, .patience = 1, .threshold = 0.06});
}

TEST_CASE("Momentum is a field of that name or the first beta, and must be there") {
  const MultiStepLR halve{.milestones = {0}, .gamma = 0.5, .drive = Drive::momentum};
  RMSprop rmsprop{.momentum = 0.5};
  AdamW adam;
  Adagrad adagrad;
  halve.adjust(rmsprop, at(0));
  halve.adjust(adam, at(0));
  REQUIRE(rmsprop.momentum == 0.25);
  REQUIRE(adam.betas == std::array{0.45, 0.999});
  REQUIRE_THROWS_WITH(halve.adjust(adagrad, at(0)), Contains("MultiStepLR") && Contains("no mom"));
  REQUIRE_THROWS_WITH(OneCycleLR{}.adjust(adagrad, at(0)), Contains("cycle_momentum"));

  PlateauState state{.reductions = 2};
  const ReduceLROnPlateau plateau{.factor = 0.5, .drive = Drive::momentum};
  PartAccess::adjust(plateau, rmsprop, PlateauEvent{{}, state});
  REQUIRE(rmsprop.momentum == 0.0625);
}

template <class S>
void refused(const S& schedule, const std::string& cause) {
  SGD optimizer;
  PlateauState state;
  CHECK_THROWS_WITH(PartAccess::adjust(schedule, optimizer, PlateauEvent{at(0), state}),
                    Contains(std::string{PartAccess::name<S>()}) && Contains(cause));
}

TEST_CASE("A schedule with a bad setting throws at the first step") {
  refused(StepLR{}, "step_size");
  refused(StepLR{.step_size = 1, .gamma = not_a_number}, "gamma");
  refused(MultiStepLR{.milestones = {3, -1}}, "milestone");
  refused(MultiStepLR{}, "one or more milestones");
  refused(MultiStepLR{.gamma = -1}, "gamma");
  refused(ExponentialLR{}, "gamma");
  refused(PolynomialLR{.total_iters = -1}, "total_iters");
  refused(PolynomialLR{.power = -1}, "power");
  refused(LinearLR{.start_factor = 2}, "start_factor");
  refused(LinearLR{.end_factor = -1}, "end_factor");
  refused(LinearLR{.total_iters = 0}, "total_iters");
  refused(PiecewiseLinearLR{}, "one or more");
  refused(PiecewiseLinearLR{.milestones = {1, 2}, .factors = {1}}, "not 2 and 1");
  refused(PiecewiseLinearLR{.milestones = {5, 9, 9}, .factors = {1, 1, 1}}, "9 follows 9");
  refused(PiecewiseLinearLR{.milestones = {5, 9}, .factors = {1, -1}}, "factor");
  refused(CosineAnnealingLR{.eta_min = -1}, "eta_min");
  refused(CosineAnnealingWarmRestarts{}, "T_0");
  refused(CosineAnnealingWarmRestarts{.T_0 = 1, .T_mult = 0}, "T_mult");
  refused(OneCycleLR{.max_lr = -1}, "max_lr");
  refused(OneCycleLR{.total_steps = 23}, "cycle of 23 batches, but the run has 24");
  refused(OneCycleLR{.epochs = 4}, "steps_per_epoch");
  refused(OneCycleLR{.pct_start = 30}, "pct_start");
  refused(OneCycleLR{.base_momentum = 1}, "base_momentum");
  refused(OneCycleLR{.div_factor = 0}, "div_factor");
  refused(OneCycleLR{.max_lr = 1, .drive = Drive::momentum}, "no max_lr");
  refused(ReduceLROnPlateau{.factor = 1}, "factor");
  refused(ReduceLROnPlateau{.patience = -1}, "patience");
  refused(ReduceLROnPlateau{.min_lr = not_a_number}, "min_lr");
  refused(ReduceLROnPlateau{.monitor = Monitor::accuracy, .per = Per::batch}, "only the loss");
}

template <detail::HasPerAndDrive S>
std::string keys_of(const S& schedule) {
  std::string keys{PartAccess::name<S>()};
  PartAccess::fields(schedule,
                     [&](std::string_view key, const auto& /*value*/) { (keys += ' ') += key; });
  return keys;
}

TEST_CASE("The names that schedules have in checkpoints never change") {
  CHECK(keys_of(StepLR{}) == "StepLR step_size gamma");
  CHECK(keys_of(MultiStepLR{}) == "MultiStepLR milestones gamma");
  CHECK(keys_of(ExponentialLR{}) == "ExponentialLR gamma");
  CHECK(keys_of(PolynomialLR{}) == "PolynomialLR total_iters power");
  CHECK(keys_of(LinearLR{}) == "LinearLR start_factor end_factor total_iters");
  CHECK(keys_of(PiecewiseLinearLR{}) == "PiecewiseLinearLR milestones factors");
  CHECK(keys_of(CosineAnnealingLR{}) == "CosineAnnealingLR T_max eta_min");
  CHECK(keys_of(CosineAnnealingWarmRestarts{}) == "CosineAnnealingWarmRestarts T_0 T_mult eta_min");
  CHECK(keys_of(OneCycleLR{}) ==
        "OneCycleLR max_lr total_steps epochs steps_per_epoch pct_start anneal_strategy "
        "cycle_momentum base_momentum max_momentum div_factor final_div_factor three_phase");
  CHECK(keys_of(ReduceLROnPlateau{}) ==
        "ReduceLROnPlateau monitor factor patience threshold threshold_mode cooldown min_lr eps");
}

}  // namespace schedules_cpu_test
