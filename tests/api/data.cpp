// The public names of data/: data sets, their parts and their augmentation.
#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <lamina/lamina.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

namespace api::data_names {

using namespace lamina;

using Picture = Shape<3, 8, 8>;
using Class = Of<std::int64_t, Shape<>>;
using Pictures = ByteDataset<Picture>;

// What a user's data set must have, and all that its `read` is given.
struct Own {
  using Input = Shape<2>;
  using Target = Class;

  Index count = 10;

  Index size() const { return count; }
  void read(const auto& sample) const {
    const Index index = sample.index;
    const bool training = sample.training;
    const Seed seed = sample.seed;
    const Index epoch = sample.epoch;
    using Real = typename decltype(sample.input)::Element;  // the model's scalar
    const View<Shape<2>, Cpu, Real> input = sample.input;
    input(0) = training && seed.value > 0 ? Real{1} : Real{0};
    sample.target() = (index + epoch) % count;
  }
};

// One with several inputs and targets, that stays on the caller's thread.
struct OwnPairs {
  using Input = Inputs<Named<"left", Shape<2>>, Named<"right", Class>>;
  using Target = std::tuple<Shape<2>, Class>;
  static constexpr bool prefetch = false;

  static int size() { return 10; }
  static void read(const auto& sample) {
    const auto& [left, right] = sample.input;
    const auto& [values, label] = sample.target;
    values(0) = left(0);
    label() = right();
  }
};

static_assert(concepts::Dataset<Own> && concepts::Dataset<OwnPairs> && !concepts::Dataset<int>);

// Any data set can stand behind a user's own.
template <concepts::Dataset Data>
struct Wrapper {
  using Input = typename Data::Input;
  using Target = typename Data::Target;

  Data inner;

  Index size() const { return inner.size(); }
  void read(const auto& sample) const { inner.read(sample); }
};

void tensors(const Batch<Shape<2>>& x, const Labels& y) {
  using Rows = TensorDataset<Batch<Shape<2>>, Labels>;
  static_assert(std::same_as<decltype(TensorDataset{x, y}), Rows>);
  static_assert(concepts::Input<Rows::Input> && std::same_as<Rows::Target, Class>);
  static_assert(!Rows::prefetch && std::copyable<Rows>);
  const Rows rows{x, y};
  static_assert(std::same_as<decltype(rows.size()), Index>);
  static_assert(concepts::Dataset<decltype(TensorDataset{x.view(), y.view()})>);
  static_assert(concepts::Dataset<decltype(TensorDataset{std::tuple{x, y}, std::tuple{x, y}})>);

  const InputsAndTargets<Batch<Shape<2>>, Labels> all = to_tensors(Wrapper<Rows>{rows});
  const auto& [inputs, targets] = all;
  static_assert(std::same_as<decltype(inputs), const Batch<Shape<2>>>);
  static_assert(std::same_as<decltype(targets), const Labels>);
  static_assert(
      std::same_as<decltype(to_tensors<double>(Own{}).inputs), Batch<Shape<2>, Cpu, double>>);
  const auto pairs = to_tensors(OwnPairs{});
  static_assert(std::same_as<decltype(pairs.targets), std::tuple<Batch<Shape<2>>, Labels>>);
}

void bytes(const Batch<Picture, Cpu, std::uint8_t>& images, const Labels& labels) {
  static_assert(std::same_as<Pictures::Input, Picture> && std::same_as<Pictures::Target, Class>);
  static_assert(!Pictures::prefetch && std::copyable<Pictures>);
  const TrainAndTest<Pictures> sets{.train = Pictures{images, labels},
                                    .test = Pictures{images, labels, {"cat", "dog"}}};
  const auto& [train, test] = sets;
  static_assert(std::same_as<decltype(train.size()), Index>);
  static_assert(std::same_as<decltype(train.images()), decltype(images)>);
  static_assert(std::same_as<decltype(train.labels()), const Labels&>);
  static_assert(std::same_as<decltype(test.classes()), const std::vector<std::string>&>);
}

void parts(const Own& data, const std::vector<Index>& indices) {
  using Part = Subset<Own>;
  static_assert(std::same_as<Part::Input, Own::Input> && std::same_as<Part::Target, Own::Target>);
  static_assert(Part::prefetch && !Subset<OwnPairs>::prefetch && std::copyable<Part>);
  const std::array<Part, 4> each{subset(data, indices), subset(Own{}, {0, 5, 7}),
                                 subset(std::cref(data), indices), subset(data, {})};
  static_assert(std::same_as<decltype(each[0].size()), Index>);
  static_assert(std::same_as<decltype(each[0].dataset()), const Own&>);
  static_assert(std::same_as<decltype(each[0].indices()), const std::vector<Index>&>);
  to_tensors(Wrapper<Part>{each[0]});

  [[maybe_unused]] const std::array<Part, 2> shares = random_split(data, {0.9, 0.1}, Seed{1});
  [[maybe_unused]] const std::array<Part, 3> counts =
      random_split(std::cref(data), {6, 2, 2}, Seed{1});
}

void ragged(const std::vector<std::vector<std::int64_t>>& tokens, const Labels& labels) {
  using Ids = Batch<Shape<dynamic>, Cpu, std::int64_t>;
  using Mask = Batch<Shape<dynamic>, Cpu, std::uint8_t>;
  const RaggedDataset data{tokens, labels, PadValues{.inputs = {1}, .targets = {}}};
  using Texts = std::remove_const_t<decltype(data)>;
  static_assert(concepts::Dataset<Texts> && std::same_as<Texts::Target, Class>);
  static_assert(!Texts::prefetch && std::copyable<Texts>);
  static_assert(std::same_as<decltype(data.lengths(0)), std::array<Index, 1>>);
  static_assert(std::same_as<decltype(subset(data, {}).lengths(0)), std::array<Index, 1>>);
  static_assert(std::same_as<decltype(data.pad_values()), PadValues>);
  const auto all = to_tensors(with_attention_mask(with_padding_mask<0>(with_lengths(data))));
  static_assert(std::same_as<decltype(all.inputs), std::tuple<Ids, Labels, Mask, Ids>>);
}

// A user's transform, with all that its context gives.
struct OwnTransform {
  RandomVerticalFlip flip;

  void operator()(const auto& context) const {
    static_assert(std::same_as<decltype(context.input()), View<Picture, Cpu, float>>);
    static_assert(std::same_as<decltype(context.target()), View<Shape<>, Cpu, std::int64_t>>);
    static_assert(std::same_as<decltype(context.training()), bool>);
    static_assert(std::same_as<decltype(context.index()), Index>);
    static_assert(std::same_as<decltype(context.epoch()), Index>);
    static_assert(std::same_as<decltype(context.integer(1, 6)), Index>);
    static_assert(std::same_as<decltype(context.normal()), double>);
    static_assert(std::same_as<decltype(context.uniform(0.8, 1.2)), double>);
    if (context.uniform() < 0.5) flip(context);
  }
};

constexpr std::array<PaddingMode, 4> padding_modes{PaddingMode::constant, PaddingMode::edge,
                                                   PaddingMode::reflect, PaddingMode::symmetric};
constexpr std::array<InterpolationMode, 2> interpolations{InterpolationMode::nearest,
                                                          InterpolationMode::bilinear};
static_assert(RandomHorizontalFlip{}.p == 0.5 && RandomVerticalFlip{}.p == 0.5);

void transforms(const Pictures& data, const std::vector<double>& per_channel) {
  const Normalize normalize{.mean = {0.5}, .std = per_channel};
  static_assert(std::same_as<decltype(normalize.mean), std::vector<double>>);
  static_assert(std::same_as<decltype(normalize.std), std::vector<double>>);
  const Normalize measured = channel_statistics(data);

  const RandomCrop crop{
      .padding = 2, .fill = 0.5, .padding_mode = padding_modes[0], .target_fill = -100};
  const RandomAffine affine{.degrees = 10,
                            .translate = {0.1, 0.2},
                            .scale = {0.8, 1.2},
                            .shear = {-5, 10},
                            .shear_y = 2.5,
                            .interpolation = interpolations[1],
                            .fill = {0, 0.5, 1},
                            .center = {{4, 4}},
                            .target_fill = -100};
  static_assert(std::same_as<decltype(affine.translate), std::array<double, 2>>);
  static_assert(std::same_as<decltype(affine.center), std::optional<std::array<double, 2>>>);
  const RandomErasing erasing{
      .p = 0.25, .scale = {0.1, 0.2}, .ratio = {0.5, 2}, .value = per_channel, .random = true};

  const auto all = augment(data, crop, RandomHorizontalFlip{.p = 0.1}, RandomVerticalFlip{.p = 0.1},
                           affine, normalize, erasing, OwnTransform{});
  using All = std::remove_const_t<decltype(all)>;
  static_assert(concepts::Dataset<All> && std::copyable<All>);
  static_assert(std::same_as<All::Input, Picture> && std::same_as<All::Target, Class>);
  static_assert(std::same_as<decltype(all.size()), Index>);
  to_tensors(all);

  const auto each_of_them = [&](const auto& context) {
    crop.operator()(context);
    affine(context);
    erasing(context);
    measured(context);
    RandomHorizontalFlip{}(context);
  };
  to_tensors(augment(std::cref(data), each_of_them));
}

}  // namespace api::data_names
