// What `fit` takes after its options: schedules, callbacks and a checkpoint.
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace api::train_extras_names {

using namespace lamina;

using Picture = Shape<1, 4, 4>;
using Network = Model<Sequential<Flatten, Linear<3>>, Picture>;

struct Samples {
  using Input = Picture;
  using Target = Of<std::int64_t, Shape<>>;

  static Index size() { return 1; }
  static void read(const auto& /*sample*/) {}
};

// The schedules' defaults
template <class S>
constexpr bool steers_the_rate(const S& schedule, Per per = Per::batch) {
  return concepts::Schedule<S, SGD> && schedule.per == per && schedule.drive == Drive::lr;
}

static_assert(steers_the_rate(StepLR{}) && StepLR{}.gamma == 0.1);
static_assert(steers_the_rate(ExponentialLR{}));
static_assert(steers_the_rate(PolynomialLR{}) && PolynomialLR{}.total_iters == 5 &&
              PolynomialLR{}.power == 1);
static_assert(steers_the_rate(LinearLR{}) && LinearLR{}.start_factor == 1.0 / 3 &&
              LinearLR{}.end_factor == 1 && LinearLR{}.total_iters == 5);
static_assert(steers_the_rate(CosineAnnealingLR{}) && CosineAnnealingLR{}.T_max == 0 &&
              CosineAnnealingLR{}.eta_min == 0);

constexpr CosineAnnealingWarmRestarts restarts;
static_assert(steers_the_rate(restarts) && restarts.T_mult == 1 && restarts.eta_min == 0);

constexpr OneCycleLR cycle;
static_assert(steers_the_rate(cycle) && cycle.max_lr == 0 && cycle.total_steps == 0 &&
              cycle.epochs == 0 && cycle.steps_per_epoch == 0 && cycle.pct_start == 0.3 &&
              cycle.anneal_strategy == AnnealStrategy::cos && cycle.cycle_momentum &&
              cycle.base_momentum == 0.85 && cycle.max_momentum == 0.95 && cycle.div_factor == 25 &&
              cycle.final_div_factor == 1e4 && !cycle.three_phase);

constexpr ReduceLROnPlateau plateau;
static_assert(steers_the_rate(plateau, Per::epoch) && plateau.monitor == Monitor::loss &&
              plateau.factor == 0.1 && plateau.patience == 10 && plateau.threshold == 1e-4 &&
              plateau.threshold_mode == ThresholdMode::rel && plateau.cooldown == 0 &&
              plateau.min_lr == 0 && plateau.eps == 1e-8);

// The schedules that need only the progress can be called directly.
void schedules(SGD& optimizer, const Progress& progress) {
  constexpr Per per = Per::epoch;
  constexpr Drive drive = Drive::momentum;
  const auto adjust = [&](const auto& schedule) { schedule.adjust(optimizer, progress); };
  adjust(StepLR{.step_size = 1, .gamma = 0.5, .per = per, .drive = drive});
  adjust(
      MultiStepLR{.milestones = std::vector<Index>{1}, .gamma = 0.5, .per = per, .drive = drive});
  adjust(ExponentialLR{.gamma = 0.5, .per = per, .drive = drive});
  adjust(PolynomialLR{.total_iters = 1, .power = 0.5, .per = per, .drive = drive});
  adjust(LinearLR{
      .start_factor = 0.5, .end_factor = 0.5, .total_iters = 1, .per = per, .drive = drive});
  adjust(PiecewiseLinearLR{.milestones = std::vector<Index>{1},
                           .factors = std::vector<double>{0.5},
                           .per = per,
                           .drive = drive});
  adjust(CosineAnnealingLR{.T_max = 1, .eta_min = 0.5, .per = per, .drive = drive});
  adjust(CosineAnnealingWarmRestarts{
      .T_0 = 1, .T_mult = 2, .eta_min = 0.5, .per = per, .drive = drive});
  adjust(OneCycleLR{.max_lr = 0.5,
                    .total_steps = 1,
                    .epochs = 1,
                    .steps_per_epoch = 1,
                    .pct_start = 0.5,
                    .anneal_strategy = AnnealStrategy::linear,
                    .cycle_momentum = false,
                    .base_momentum = 0.5,
                    .max_momentum = 0.5,
                    .div_factor = 2.5,
                    .final_div_factor = 2.5,
                    .three_phase = true,
                    .per = per,
                    .drive = drive});
}

// A user's schedule and callback, with all that their contracts offer
struct OwnSchedule {
  static constexpr std::string_view name = "OwnSchedule";
  using State = double;
  double factor = 0.5;

  void fields(auto&& keep) const { keep("factor", factor); }
  void adjust(auto& optimizer, const auto& event) const { optimizer.lr *= factor + event.state; }
};

struct OwnCallback {
  struct State {
    Index count = 0;
    std::optional<double> best{};
    std::vector<double> losses{};
    std::string note{};
    Metrics metrics{};

    void fields(auto&& keep) {
      keep("count", count);
      keep("best", best);
      keep("losses", losses);
      keep("note", note);
      keep("metrics", metrics);
    }
  };

  static void on_fit_begin(const auto& event) { event.state.count = 0; }
  static void on_step_end(const auto& event) { event.stop(); }
  static void on_epoch_end(const auto& event) { event.suspend(); }
  static void on_checkpoint(const auto& event) { event.state.losses.push_back(event.loss); }
  static void on_fit_end(const Progress& /*progress*/) {}
};

static_assert(concepts::Schedule<OwnSchedule, Adam> && concepts::Callback<OwnCallback>);
static_assert(concepts::Callback<EarlyStopping> && concepts::Callback<ProgressBar> &&
              concepts::Callback<TensorBoard> && concepts::Callback<CsvLog>);
static_assert(EarlyStopping{}.monitor == Monitor::loss && EarlyStopping{}.patience == 3 &&
              EarlyStopping{}.min_delta == 0 && EarlyStopping{}.restore_best);

History fit(Trainer<Network, CrossEntropyLoss, SGD>& trainer, const Samples& data) {
  const ReduceLROnPlateau reduce{.monitor = Monitor::accuracy,
                                 .factor = 0.5,
                                 .patience = 1,
                                 .threshold = 0.5,
                                 .threshold_mode = ThresholdMode::abs,
                                 .cooldown = 1,
                                 .min_lr = 0.5,
                                 .eps = 0.5,
                                 .per = Per::epoch,
                                 .drive = Drive::lr};
  const Validation<Samples> validation{.data = data, .options = {.top_k = 2}};
  static_assert(std::same_as<decltype(Validation{data}), Validation<Samples>>);
  static_assert(std::same_as<decltype(Validation{data, EvaluateOptions{}}), Validation<Samples>>);
  const Validation owning{Samples{data}, EvaluateOptions{}};
  static_assert(std::same_as<decltype(owning.data), Samples>);
  const EarlyStopping stopping{
      .monitor = Monitor::accuracy, .patience = 1, .min_delta = 0.5, .restore_best = false};
  const Checkpoint checkpoint{.directory = "run",
                              .every_steps = 1,
                              .keep = 1,
                              .max_bytes = std::uintmax_t{1},
                              .keep_best = false,
                              .monitor = Monitor::accuracy,
                              .check_data = false};
  const TensorBoard board{.directory = "logs",
                          .every_steps = 1,
                          .histograms_every_epochs = 1,
                          .histograms_every_steps = 1};
  const CsvLog log{.path = "log.csv", .every_steps = 1};

  const auto watch = [](const Progress& /*progress*/) {};
  const OnStepEnd on_step{watch};
  const OnEpochEnd on_epoch{watch};
  on_step.function(Progress{});
  on_epoch.function(Progress{});

  return trainer.fit(data, {}, reduce, validation, stopping, checkpoint, board, log, on_step,
                     on_epoch, OwnCallback{}, std::optional{ProgressBar{}},
                     std::variant<OwnSchedule, StepLR>{});
}

}  // namespace api::train_extras_names
