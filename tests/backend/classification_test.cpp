#include "backend/harness.hpp"
#include "lamina/backend/classification_kernels.hpp"

namespace classification_test {

using namespace harness;

constexpr std::int64_t ignored = -100;

// Random logits with labels, probabilities and weights for them.
template <concepts::Scalar T>
struct Problem {
  AxisSlices slices;
  Buffer<T> x;
  Buffer<T> probabilities;
  Buffer<T> weights;
  Buffer<std::int64_t> labels;

  Problem(Dice& dice, AxisSlices shape, double centre)
      : slices(shape),
        x(dice.buffer<T>(count() * slices.length, centre - 5, centre + 5)),
        probabilities(dice.buffer<T>(x.size(), 0, 1)),
        weights(dice.buffer<T>(slices.length, 0, 2)),
        labels(count()) {
    for (Index line = 0; line < count(); ++line) {
      labels[line] = dice.flip() ? leader(x, line) : dice.below(slices.length);
    }
  }

  Index count() const { return slices.outer * slices.inner; }
  Index at(Index line, Index label) const {
    return (line / slices.inner * slices.length + label) * slices.inner + line % slices.inner;
  }
  Index leader(const Buffer<T>& values, Index line) const {
    Index best = 0;
    for (Index i = 1; i < slices.length; ++i) {
      if (values(at(line, i)) > values(at(line, best))) best = i;
    }
    return best;
  }
};

struct Expected {
  Answers gradient;
  Answer loss{};
  Answer weight{};
  Index correct = 0;
  Index classified = 0;
};

template <concepts::Scalar T>
void require_score(const Score& score, const Expected& expected) {
  CAPTURE(score.loss, expected.loss.value);
  REQUIRE(matches<T>(score.loss, expected.loss));
  REQUIRE(matches<double>(score.weight, expected.weight));
  REQUIRE(score.correct == expected.correct);
  REQUIRE(score.classified == expected.classified);
  REQUIRE(score.bad_sample == -1);
}

// A running sum of a vocabulary's equal terms would stray further than the kernels do.
template <std::invocable<Index> Term>
double sum_by_halves(Range all, const Term& term) {
  if (all.size() == 1) return term(all.begin);
  const Index middle = all.begin + all.size() / 2;
  return sum_by_halves({all.begin, middle}, term) + sum_by_halves({middle, all.end}, term);
}

struct Settings {
  bool soft = false;
  bool weighted = false;
  double smoothing = 0;
};

template <concepts::Scalar T>
Expected plain_entropy(const Problem<T>& problem, Settings settings) {
  const Index classes = problem.slices.length;
  const auto weight = [&](Index i) { return settings.weighted ? problem.weights(i) : 1; };
  Expected all{.gradient = Answers{problem.x.size()}};
  for (Index line = 0; line < problem.count(); ++line) {
    const Index label =
        settings.soft ? problem.leader(problem.probabilities, line) : problem.labels.at(line);
    if (label == ignored) continue;
    const Index best = problem.leader(problem.x, line);
    const auto below = [&](Index i) {
      return problem.x(problem.at(line, best)) - problem.x(problem.at(line, i));
    };
    const auto mass = [&](Index i) {
      const double hot = i == label ? 1 : 0;
      const double share = settings.soft ? problem.probabilities(problem.at(line, i)) : hot;
      return weight(i) *
             (share * (1 - settings.smoothing) + settings.smoothing / static_cast<double>(classes));
    };
    const double total = sum_by_halves({0, classes}, [&](Index i) { return std::exp(-below(i)); });
    const double masses = sum_by_halves({0, classes}, mass);
    for (Index i = 0; i < classes; ++i) {
      Answer& slope = all.gradient[problem.at(line, i)];
      const double share = masses * std::exp(-below(i)) / total;
      // An error in the exponent is a relative error in the result.
      slope = {share, share > 0 ? share * (1 + below(i)) : 0};
      slope += -mass(i);
      if (mass(i) == 0) continue;
      all.loss += Answer{below(i) + std::log(total), 1 + below(i) + std::log(total)} * mass(i);
    }
    all.weight += settings.soft ? 1 : weight(label);
    all.correct += best == label ? 1 : 0;
    ++all.classified;
  }
  return all;
}

template <concepts::Scalar T, concepts::Element Target>
Score run_entropy(const Logits<T, Target>& logits, double smoothing = 0, int threads = 1) {
  const auto spread = static_cast<T>(smoothing / static_cast<double>(logits.slices.length));
  Buffer<Score> score(1);
  const CrossEntropy<T, Target> loss{logits, ignored, static_cast<T>(1 - smoothing), spread};
  using Kernels = Classification<Tested, T>;
  if constexpr (!Logits<T, Target>::soft && !support::on_cpu) {
    // A GPU takes its kernel for short rows only if the caller promises them.
    if (logits.slices.inner == 1 && logits.slices.length <= few_classes) {
      Kernels::template cross_entropy<SliceKind::short_rows>(queue_with(), loss, score.data());
      return score.at(0);
    }
  }
  Kernels::template cross_entropy<SliceKind::any>(queue_with(threads), loss, score.data());
  return score.at(0);
}

template <concepts::Scalar T>
void check_entropy(const Problem<T>& problem, Settings settings) {
  const AxisSlices slices = problem.slices;
  CAPTURE(slices.outer, slices.length, slices.inner, settings.soft, settings.weighted,
          settings.smoothing);
  const auto run = [&](const T* x, T* gradient, int threads) {
    const T* weights = settings.weighted ? problem.weights.data() : nullptr;
    if (settings.soft) {
      return run_entropy<T, T>({slices, x, problem.probabilities.data(), gradient, weights},
                               settings.smoothing, threads);
    }
    return run_entropy<T, std::int64_t>({slices, x, problem.labels.data(), gradient, weights},
                                        settings.smoothing, threads);
  };
  const Expected expected = plain_entropy(problem, settings);
  Buffer<T> gradient(problem.x.size());
  const Score first = run(problem.x.data(), gradient.data(), 1);
  require_score<T>(first, expected);
  require_matches("gradient", gradient, expected.gradient);
  // Without a gradient, or with it in the logits' place, any number of threads gives the same bits.
  for (const int threads : thread_counts) {
    Buffer<T> reused = problem.x;
    T* both = threads == 2 ? nullptr : reused.data();
    REQUIRE(run(reused.data(), both, threads).loss == first.loss);
    REQUIRE(reused == (both == nullptr ? problem.x : gradient));
  }
}

TEMPLATE_TEST_CASE("Cross-entropy gives the loss, the hits and the gradient", "[backend]", float,
                   double) {
  Dice dice{3};
  const auto check = [&](AxisSlices slices) {
    // Far from zero, an exponential would overflow or vanish unless the largest were subtracted.
    Problem<TestType> problem{dice, slices, dice.pick(std::array{-1000.0, 0.0, 1000.0})};
    check_entropy(problem, {});
    for (Index line = 1; line < problem.count(); line += 3) problem.labels[line] = ignored;
    for (const bool soft : {false, true}) {
      check_entropy(problem, {soft, dice.flip(), dice.pick(std::array{0.0, 0.25, 1.0})});
    }
  };
  for (const Index size : awkward_sizes<TestType>()) {
    for (const Index batch : {0, 1, 7}) check({batch, size});
    check({2, 3, size});
    check({1, size, 3});
  }
  check({2, 50'021});
  check({300, 16});
  check({40, 17});
  check({2, 5, 515});
}

// On a GPU, this many lines are scored by several blocks.
constexpr Index many_lines = support::on_cpu ? 140'001 : 3'003;

TEST_CASE("Cross-entropy takes any number of samples and positions", "[backend]") {
  Dice dice{4};
  for (const Index positions : {Index{1}, many_lines / 3}) {
    Problem<float> problem{dice, {many_lines / positions, 2, positions}, 0};
    check_entropy(problem, {});
    for (const Index line : {many_lines - 1, many_lines / 2, many_lines / 2 - 1, Index{0}}) {
      problem.labels[line] = 2 + line;
      const Score score = run_entropy<float, std::int64_t>({.slices = problem.slices,
                                                            .x = problem.x.data(),
                                                            .targets = problem.labels.data(),
                                                            .places = {.count = positions}});
      REQUIRE(score.bad_sample == line / positions);
      REQUIRE(score.bad_position == line % positions);
      REQUIRE(score.bad_label == 2 + line);
    }
  }
}

#if defined(LAMINA_WITH_CUDA)
TEST_CASE("Cross-entropy takes more lines than a GPU's blocks can score at once", "[backend]") {
  Dice dice{7};
  const Index lines = detail::cuda::SliceGrid::enough_blocks * detail::cuda::block_threads + 1;
  check_entropy(Problem<float>{dice, {lines, 2}, 0}, {});
}
#endif

TEST_CASE("A class of no mass may have a logit of minus infinity, and an ignored line any",
          "[backend]") {
  Dice dice{5};
  for (const Index inner : {1, 19}) {
    Problem<float> problem{dice, {3, 21, inner}, 0};
    problem.weights[4] = 0;
    for (Index line = 0; line < problem.count(); ++line) {
      problem.x[problem.at(line, 4)] = -infinity<float>;
      problem.probabilities[problem.at(line, 4)] = 0;
      problem.labels[line] = 5 + line % 7;
    }
    check_entropy(problem, {.soft = true});
    problem.labels[1] = ignored;
    problem.x[problem.at(1, 0)] = not_a_number<float>;
    check_entropy(problem, {});
    check_entropy(problem, {.weighted = true, .smoothing = 0.25});
  }
}

template <concepts::Scalar T>
Score score_of(const Buffer<T>& logits, const Buffer<std::int64_t>& labels, Index classes,
               T* gradient = nullptr) {
  const Score score = run_entropy<T, std::int64_t>(
      {{labels.size(), classes}, logits.data(), labels.data(), gradient});
  if (labels.size() > 1) return score;

  // Many classes take another kernel, and those of no probability change nothing.
  Buffer<T> padded(40);
  for (Index i = 0; i < padded.size(); ++i) padded[i] = i < classes ? logits.at(i) : -infinity<T>;
  const Score wide =
      run_entropy<T, std::int64_t>({{1, padded.size()}, padded.data(), labels.data()});
  REQUIRE(matches<T>(wide.loss, about(score.loss)));
  REQUIRE(wide.correct == score.correct);
  return score;
}

TEMPLATE_TEST_CASE("Cross-entropy of extreme logits is exact", "[backend]", float, double) {
  using T = TestType;
  Buffer<T> gradient(3);
  REQUIRE(score_of<T>({1000, 0, -1000}, {2}, 3, gradient.data()).loss == 2000);
  REQUIRE(gradient == Buffer<T>{1, 0, -1});
  REQUIRE(score_of<T>({-infinity<T>, 5, -infinity<T>}, {1}, 3).loss == 0);
  REQUIRE(score_of<T>({-infinity<T>, 5, -infinity<T>}, {0}, 3).loss == infinity<T>);
}

TEST_CASE("The first of equal logits is the prediction, and a NaN is never a hit", "[backend]") {
  REQUIRE(score_of<float>({0, 1, 1}, {1}, 3).correct == 1);
  REQUIRE(score_of<float>({0, 1, 1}, {2}, 3).correct == 0);
  for (Index position = 0; position < 3; ++position) {
    for (const std::int64_t label : {0, 1, 2}) {
      Buffer<float> logits{0, 2, 1};
      logits[position] = not_a_number<float>;
      const Score score = score_of(logits, {label}, 3);
      REQUIRE(std::isnan(score.loss));
      REQUIRE(score.correct == 0);
    }
  }
}

TEST_CASE("Logits with no finite maximum give a NaN loss, and no hit", "[backend]") {
  for (const float first : {-infinity<float>, infinity<float>}) {
    CAPTURE(first);
    const Score score = score_of<float>({first, -infinity<float>}, {0}, 2);
    REQUIRE(std::isnan(score.loss));
    REQUIRE(score.correct == 0);
  }
}

TEST_CASE("Cross-entropy reports the first label that is no class", "[backend]") {
  for (const std::int64_t label : {std::int64_t{-1}, std::int64_t{2}, std::int64_t{1} << 32U}) {
    Buffer<float> gradient(6);
    const Score score = score_of<float>({0, 0, 0, 0, 0, 0}, {1, label, 5}, 2, gradient.data());
    REQUIRE(score.bad_sample == 1);
    REQUIRE(score.bad_label == label);
    REQUIRE(gradient.margins_intact());
  }
}

template <concepts::Scalar T>
Expected plain_margins(const Problem<T>& problem, double margin, bool squared) {
  Expected all{.gradient = Answers{problem.x.size()}};
  for (Index line = 0; line < problem.count(); ++line) {
    const Index label = problem.labels.at(line);
    const double share = problem.weights(label) / static_cast<double>(problem.slices.length);
    for (Index i = 0; i < problem.slices.length; ++i) {
      const double z = margin - problem.x(problem.at(line, label)) + problem.x(problem.at(line, i));
      if (i == label || z <= 0) continue;
      const Answer slope = squared ? Answer{2 * z, 2 * (z + margin)} : about(1);
      all.loss += (squared ? slope * (z / 2) : Answer{z, z + margin}) * share;
      all.gradient[problem.at(line, i)] += slope * share;
      all.gradient[problem.at(line, label)] += slope * -share;
    }
    all.weight += 1;
    all.correct += problem.leader(problem.x, line) == label ? 1 : 0;
    ++all.classified;
  }
  return all;
}

TEMPLATE_TEST_CASE("The margin loss gives the loss, the hits and the gradient", "[backend]", float,
                   double) {
  using T = TestType;
  Dice dice{6};
  for (const Index classes : awkward_sizes<T>()) {
    Problem<T> problem{dice, {classes == 131 ? 97 : 5, classes}, 0};
    Buffer<T> gradient(problem.x.size());
    const auto run = [&](bool squared, int threads) {
      Buffer<Score> score(1);
      const Logits<T, std::int64_t> logits{problem.slices, problem.x.data(), problem.labels.data(),
                                           gradient.data(), problem.weights.data()};
      Classification<Tested, T>::multi_margin(queue_with(threads), {logits, T(1.5), squared},
                                              score.data());
      return score.at(0);
    };
    for (const bool squared : {false, true}) {
      const Expected expected = plain_margins(problem, 1.5, squared);
      for (const int threads : thread_counts) {
        CAPTURE(classes, squared, threads);
        require_score<T>(run(squared, threads), expected);
        require_matches("gradient", gradient, expected.gradient);
      }
    }
    problem.labels[3] = classes;
    REQUIRE(run(false, 1).bad_sample == 3);
    REQUIRE(gradient.margins_intact());
  }
}

}  // namespace classification_test
