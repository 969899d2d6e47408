// A checkpoint's files, its refusals, and signals.
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "train/resumable.hpp"

#if __has_include(<sys/resource.h>)
#include "support/size_limit.hpp"
#endif

namespace checkpoint_cpu_test {

using namespace resumable;
using Names = std::set<std::string>;

Names names_in(const std::filesystem::path& folder) {
  Names names;
  for (const auto& file : std::filesystem::directory_iterator{folder})
    names.insert(file.path().filename().string());
  return names;
}

std::string step_file(int step) { return "step-00000000" + std::to_string(step) + ".safetensors"; }

TEST_CASE("It keeps the last few and the best, within a size, and deletes only its own files") {
  const Scratch scratch;
  scratch.write("run/notes.txt", "mine");
  scratch.write("run/step-1.safetensors", "mine");
  scratch.write("run/.step-000000004.safetensors.0.tmp", "from a killed save");
  Checkpoint checkpoint{.directory = scratch / "run", .every_steps = 2, .keep = 2};
  REQUIRE_THROWS_WITH(run<Cpu>(checkpoint, 7), "broken");
  Names expected{"notes.txt", "step-1.safetensors", "best.safetensors", step_file(4), step_file(6)};
  REQUIRE(names_in(scratch / "run") == expected);

  scratch.write("run/" + step_file(1), "mine too");
  checkpoint.max_bytes = 1;
  const Outcome outcome = run<Cpu>(checkpoint);
  expected = {"notes.txt", "step-1.safetensors", "best.safetensors", step_file(1), step_file(9)};
  REQUIRE(names_in(scratch / "run") == expected);

  Model<Net, Row> best;
  load(best, scratch / "run/best.safetensors");
  REQUIRE(all_values(best) == outcome.weights);  // which EarlyStopping put back
}

TEST_CASE("A damaged checkpoint is passed over and kept, and it is an error if all are") {
  const Scratch scratch;
  const Outcome expected = run<Cpu>({.directory = scratch / "whole"});
  const Checkpoint checkpoint{.directory = scratch / "run"};
  REQUIRE_THROWS_WITH(run<Cpu>(checkpoint, 8), "broken");
  std::string bytes = read_file(scratch / "run" / step_file(6));
  bytes.back() ^= 1;
  scratch.write("run/" + step_file(6), bytes);
  const Outcome found = run<Cpu>(checkpoint);
  REQUIRE(found.steps_here == 6);
  REQUIRE(found.weights == expected.weights);
  REQUIRE(read_file(scratch / "run" / (step_file(6) + ".damaged")) == bytes);

  scratch.write("ruined/" + step_file(6), bytes);
  REQUIRE_THROWS_WITH(run<Cpu>({.directory = scratch / "ruined"}),
                      Contains("none of its checkpoints"));
}

using Small = Model<Sequential<Linear<5>, Tanh, Linear<3>>, Row>;

TEST_CASE("A checkpoint of another network or other settings is refused, naming the difference") {
  const Scratch scratch;
  const Checkpoint checkpoint{.directory = scratch / "run"};
  const auto resume = [&](auto model, const auto& optimizer, const FitOptions& options,
                          const auto&... more) {
    return Trainer{model, CrossEntropyLoss{}, optimizer}.fit(data(), options, checkpoint, more...);
  };
  const FitOptions options{.epochs = 2, .batch_size = 4};
  resume(Small{}, SGD{}, options);
  REQUIRE_THROWS_WITH(resume(Model<Sequential<Linear<5>, ReLU, Linear<3>>, Row>{}, SGD{}, options),
                      Contains(step_file(6)) && Contains("layer 1 is Tanh") && Contains("is ReLU"));
  REQUIRE_THROWS_WITH(resume(Small{Seed{1}}, SGD{}, options),
                      Contains("its seed is 0, but this run's is 1"));
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{.momentum = 0.5}, options),
                      Contains("momentum is 0, but this run's is 0.5"));
  REQUIRE_THROWS_WITH(resume(Small{}, Adam{}, options),
                      Contains("optimizer is SGD, but this run's is Adam"));
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{}, {.epochs = 2, .batch_size = 5}),
                      Contains("batch_size is 4"));
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{}, options, CosineAnnealingLR{}),
                      Contains("[CosineAnnealingLR]"));
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{}, {.epochs = 1, .batch_size = 4}),
                      Contains("has only 3"));
  REQUIRE(resume(Small{}, SGD{}, {.epochs = 3, .batch_size = 4}).train.size() == 3);

  std::filesystem::remove_all(checkpoint.directory);
  resume(Small{}, SGD{}, options, CosineAnnealingLR{});
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{}, options, CosineAnnealingLR{.per = Per::epoch}),
                      Contains("its CosineAnnealingLR/per is 0, but this run's is 1"));
  REQUIRE_THROWS_WITH(resume(Small{}, SGD{}, options, CosineAnnealingLR{.drive = Drive::momentum}),
                      Contains("its CosineAnnealingLR/drive is 0"));
}

TEST_CASE("So is one of a network whose layers differ only in an option") {
  const Scratch scratch;
  const auto resume = [&](auto model) {
    Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(data(), {},
                                                  Checkpoint{.directory = scratch / "run"});
  };
  resume(Model<LeakyReLU<0.25>, Row>{});
  REQUIRE_THROWS_WITH(resume(Model<LeakyReLU<0.5>, Row>{}),
                      Contains("is LeakyReLU(0.25), but this run's is LeakyReLU(0.5)"));
}

template <class Layer>
std::string stored() {
  constexpr detail::Arguments arguments = detail::arguments_of_built_in<Layer>();
  return arguments.known ? detail::stored_text(arguments) : "unknown";
}

template <Index Channels>
struct Wide : Conv2d<Channels, 3, Dilation<2>> {};

TEST_CASE("What a checkpoint says of layers' options never changes, under any compiler") {
  CHECK(stored<Linear<100000>>() == "(100000)");
  CHECK(stored<Wide<8>>() == "(8, [3, 3], dilation = [2, 2])");
  CHECK(stored<Conv2d<8, Extent{3, 5}, Stride<2>, NoBias, Groups<2>, Dilation<3>, Padding<1>>>() ==
        "(8, [3, 5], dilation = [3, 3], groups = 2, no_bias, padding = [1, 1], stride = [2, 2])");
  CHECK(stored<Conv1d<8, 3, SamePadding>>() == "(8, 3, padding = same)");
  CHECK(stored<ConvTranspose2d<1, 2, OutputPadding<1>>>() ==
        "(1, [2, 2], output_padding = [1, 1])");
  CHECK(stored<MaxPool2d<2, CeilMode>>() == "([2, 2], ceil_mode)");
  CHECK(stored<BatchNorm2d<>>() == "()");
  CHECK(stored<BatchNorm1d<Momentum<0.5>, Eps<1e-7>>>() == "(eps = 1e-07, momentum = 0.5)");
  CHECK(stored<GroupNorm<2, NoAffine>>() == "(2, no_affine)");
  CHECK(stored<LocalResponseNorm<5, Alpha<0.1>, Beta<0.5>, Offset<2.0>, WithinMap>>() ==
        "(5, alpha = 0.1, beta = 0.5, offset = 2, within_map)");
  CHECK(stored<Dropout<>>() == "(0.5)");
  CHECK(stored<Softmax<Dim<-1>>>() == "(dim = -1)");
  CHECK(stored<Softplus<LinearAbove<9.0>>>() == "(threshold = 9)");
  CHECK(stored<GELU<ApproximateTanh>>() == "(approximate)");
  CHECK(stored<Upsample<2, BilinearMode, AlignCorners>>() == "([2, 2], align_corners, bilinear)");
  CHECK(stored<Embedding<9, 4, PaddingIdx<0>>>() == "(9, 4, padding_idx = 0)");
  CHECK(stored<MultiheadAttention<2, Causal, DropoutRate<0.1>>>() == "(2, causal, dropout = 0.1)");
  CHECK(stored<LSTM<4, NumLayers<2>, Bidirectional, LastStep>>() ==
        "(4, bidirectional, last_step, num_layers = 2)");
  CHECK(stored<GRU<4>>() == "(4)");
  CHECK(stored<Permute<2, 1>>() == "(2, 1)");
  CHECK(stored<ReLU>() == "unknown");
}

struct Pinball {
  static constexpr std::string_view name = "Pinball";
  double quantile = 0.5;

  void fields(auto&& keep) { keep("quantile", quantile); }
  auto operator()(auto prediction, auto target) const {
    return maximum(quantile * (target - prediction), (1 - quantile) * (prediction - target));
  }
};

TEST_CASE("An elementwise loss has the name and the settings of its function") {
  detail::Record record;
  detail::describe_loss(detail::RecordWriter{record}, "loss", ElementwiseLoss{Pinball{0.9}});
  REQUIRE(record.notes == detail::Metadata{{"loss", "Pinball"}, {"loss/quantile", "0.9"}});
}

struct OwnValidation : Validation<std::remove_cvref_t<decltype(data())>> {};
static_assert(detail::Validates<OwnValidation&> && !detail::Validates<EarlyStopping>);

// A key that only one side has is not compared, so a renamed one would end a check unnoticed.
TEST_CASE("A checkpoint still has every note that each version has, with the same settings") {
  const Scratch scratch;
  REQUIRE_THROWS_WITH(
      run<Cpu>({.directory = scratch / "run", .every_steps = 5, .keep_best = false}, 6), "broken");
  const std::filesystem::path fixtures = LAMINA_FIXTURES;
  const std::string version = GENERATE("checkpoint_1_full", "checkpoint_2");
  const auto then = SafeTensorsFile{fixtures / version / step_file(5)}.metadata();
  const auto now = SafeTensorsFile{scratch / "run" / step_file(5)}.metadata();
  REQUIRE(then.at("settings/options of layer 3") == "Dropout(0.25)");
  for (const auto& [key, value] : then) {
    // From version 2 on, these are tensors.
    if (key == "samples/fingerprint" || key.starts_with("state/train")) continue;
    if (key.starts_with("state/validation")) continue;
    CAPTURE(key);
    REQUIRE(now.contains(key));
    if (key.starts_with("settings/")) CHECK(now.at(key) == value);
  }
}

struct Ramp {
  using Input = Row;
  using Target = Of<std::int64_t, Shape<>>;

  float slope = 1;
  Index first_label = 0;
  Index mended = -1;       // a sample with another label
  float* drift = nullptr;  // which makes each read differ
  bool by_seed = false;    // whether it draws from the seed, even outside training
  float tiny = 1e-4F;      // a column in far smaller units

  static Index size() { return 20; }
  void read(const auto& sample) const {
    sample.input(0) = slope * static_cast<float>(sample.index + 1);
    sample.input(3) = tiny;
    if (drift != nullptr) sample.input(1) = ++*drift;
    if (by_seed) sample.input(2) = static_cast<float>(sample.seed.value);
    sample.target() = (sample.index + first_label + (sample.index == mended ? 1 : 0)) % 3;
  }
};

TEST_CASE("A checkpoint of a run on other data is refused, unless the data is random") {
  const Scratch scratch;
  Checkpoint checkpoint{.directory = scratch / "run"};
  Index epochs = 0;
  const auto resume = [&](const Ramp& ramp) {
    Small model;
    Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(ramp, {.epochs = ++epochs}, checkpoint);
  };
  resume({});
  REQUIRE_THROWS_WITH(resume({.slope = 1.01F}), Contains("the training set's inputs have changed"));
  REQUIRE_THROWS_WITH(resume({.first_label = 1}), Contains("check_data = false"));
  REQUIRE_THROWS_WITH(resume({.tiny = 0}), Contains("inputs have changed among samples 0 to 19"));
  REQUIRE_THROWS_WITH(resume({.mended = 0}), Contains("labels have changed in sample 0"));
  REQUIRE_THROWS_WITH(resume({.slope = 2, .by_seed = true}), Contains("inputs have changed"));
  REQUIRE_NOTHROW(resume({.slope = 1.00001F}));

  float drift = 0;
  for (const float slope : {2.0F, 3.0F}) REQUIRE_NOTHROW(resume({.slope = slope, .drift = &drift}));
  REQUIRE_THROWS_WITH(resume({.mended = 0, .drift = &drift}), Contains("labels have changed"));
  checkpoint.check_data = false;
  REQUIRE_NOTHROW(resume({.slope = 2}));
}

TEST_CASE("What a checkpoint of version 1 says of its data never changes") {
  const Ramp ramp{.tiny = 0.5F};
  detail::DatasetSource<Ramp, float> erased{ramp};
  const Elements sums = detail::fingerprint_v1(detail::source_of(erased));
  REQUIRE(sums.size() == 80);
  // The last sample is number 18, with inputs of 19, 0, 0 and 0.5, and a label of 0.
  CHECK(Elements(sums.end() - 5, sums.end()) ==
        Elements{19 * 1.6683138608932495, 0, 0, 0.5 * 1.2968289852142334, 0});
  CHECK(detail::weight_of(783) == 1.6747846007347107);
}

#if defined(LAMINA_HAS_WINDOWS) || defined(LAMINA_HAS_POSIX)
TEST_CASE("A directory that another run is using is refused, but not one that a killed run left") {
  const Scratch scratch;
  const Checkpoint checkpoint{.directory = scratch / "run", .keep_best = false};
  scratch.write("run/.checkpoints.lamina-lock", "");
  Small model;
  const auto start_another = [&](const Progress& /*progress*/) {
    REQUIRE_THROWS_WITH(run<Cpu>(checkpoint), Contains("another run is using it"));
  };
  Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(data(), {.batch_size = 4}, checkpoint,
                                                OnStepEnd{start_another});
  REQUIRE(names_in(scratch / "run") == Names{step_file(3)});
}
#endif

TEST_CASE("A run that was stopped stays so, and one that was suspended goes on") {
  const Scratch scratch;
  const bool for_good = GENERATE(true, false);
  Index steps = 0;
  const OnStepEnd at_2{[&](const auto& event) {
    if (++steps == 2) for_good ? event.stop() : event.suspend();
  }};
  for (int start = 0; start < 2; ++start) {
    Small model;
    Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(data(), {.epochs = 2, .batch_size = 4},
                                                  Checkpoint{.directory = scratch / "run"}, at_2);
  }
  REQUIRE(steps == (for_good ? 2 : 6));
}

TEST_CASE("A loss or a weight that is not finite never replaces a good checkpoint") {
  const Scratch scratch;
  const Index poisoned_at = GENERATE(2, 3);
  Small model;
  const auto poison = [&](const Progress& progress) {
    if (progress.step == poisoned_at)
      fill(model.parameters(), std::numeric_limits<float>::quiet_NaN());
  };
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  const Checkpoint checkpoint{
      .directory = scratch / "run", .every_steps = 1, .keep = 1, .keep_best = false};
  REQUIRE_THROWS_WITH(
      trainer.fit(data(), {.epochs = 2, .batch_size = 4}, checkpoint, OnStepEnd{poison}),
      Contains("not finite after step " + std::to_string(poisoned_at)));
  REQUIRE(names_in(scratch / "run") == Names{step_file(static_cast<int>(poisoned_at) - 1)});
}

#if __has_include(<sys/resource.h>)
TEST_CASE("A full disk is an error that leaves the last checkpoint whole") {
  const Scratch scratch;
  const Checkpoint checkpoint{.directory = scratch / "run", .keep = 1};
  REQUIRE_THROWS_WITH(run<Cpu>(checkpoint, 5), "broken");
  const std::string before = read_file(scratch / "run" / step_file(3));
  {
    const SizeLimit limit{before.size() / 2, SIG_IGN};
    REQUIRE_THROWS_WITH(run<Cpu>(checkpoint), Contains("cannot write it"));
  }
  REQUIRE(names_in(scratch / "run") == Names{"best.safetensors", step_file(3)});
  REQUIRE(read_file(scratch / "run" / step_file(3)) == before);
  REQUIRE(run<Cpu>(checkpoint).steps_here == 6);
}
#endif

volatile std::sig_atomic_t heard = 0;

TEST_CASE("A signal is put off until the run is saved, and then reaches the program's handler") {
  const Scratch scratch;
  const int kind = GENERATE(SIGINT, SIGTERM);
  const int step = GENERATE(2, 3);  // the second ends an epoch
  heard = 0;
  const auto before = std::signal(kind, [](int which) { heard = which; });
  Small model;
  const auto interrupt = [&](const Progress& progress) {
    if (progress.step == step) std::raise(kind);
    REQUIRE(heard == 0);
  };
  const History history = Trainer{model, CrossEntropyLoss{}, SGD{}}.fit(
      data(), {.epochs = 2, .batch_size = 4}, Checkpoint{.directory = scratch / "run"},
      OnStepEnd{interrupt});
  std::signal(kind, before);
  REQUIRE(heard == kind);
  REQUIRE(history.stopped);
  REQUIRE(names_in(scratch / "run") == Names{step_file(step)});

  Small resumed;
  Small unbroken;
  const FitOptions options{.epochs = 2, .batch_size = 4};
  const History rest = Trainer{resumed, CrossEntropyLoss{}, SGD{}}.fit(
      data(), options, Checkpoint{.directory = scratch / "run"});
  const History whole = Trainer{unbroken, CrossEntropyLoss{}, SGD{}}.fit(data(), options);
  REQUIRE(same_state(resumed, unbroken));
  REQUIRE(rest.train.at(0).loss == whole.train[0].loss);
}

TEST_CASE("A Checkpoint that could never be written is refused before the first step") {
  const Scratch scratch;
  REQUIRE_THROWS_WITH(run<Cpu>({.directory = {}}, 1), Contains("needs a directory"));
  REQUIRE_THROWS_WITH(run<Cpu>({.directory = scratch / "run", .keep = 0}, 1),
                      Contains("keep of 1"));
  REQUIRE_THROWS_WITH(run<Cpu>({.directory = scratch.write("file", "") / "run"}, 1),
                      Contains("cannot make the folder"));
  scratch.write("mine/best.safetensors", "mine");
  REQUIRE_THROWS_WITH(run<Cpu>({.directory = scratch / "mine"}, 1),
                      Contains("it is not a checkpoint"));
  run<Cpu>({.directory = scratch / "mine", .keep_best = false});
  REQUIRE(read_file(scratch / "mine/best.safetensors") == "mine");
}

}  // namespace checkpoint_cpu_test
