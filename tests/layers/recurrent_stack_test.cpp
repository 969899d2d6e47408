// The recurrent kernels against plain loops. The layers' tests compile the same ones, so this is
// beside them.
#include "lamina/layers/recurrent_stack.hpp"

#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/harness.hpp"

namespace recurrent_stack_test {

using namespace harness;
using harness::Buffer;
using Numbers = std::vector<double>;

// The input, then each direction's weight_ih, weight_hh, bias_ih and bias_hh.
using Variables = std::vector<Numbers>;

struct Problem {
  StackShape shape;
  Index batch;
  Index longest = shape.steps;
  bool training = true;
  // If this is set, weight_hh is packed in advance, as in a Predictor.
  bool prepared = false;
};

// v weight + bias
Numbers affine(const double* v, const Numbers& weight, Numbers bias) {
  for (std::size_t k = 0; k * bias.size() < weight.size(); ++k) {
    for (std::size_t i = 0; i < bias.size(); ++i) bias[i] += v[k] * weight[k * bias.size() + i];
  }
  return bias;
}

void take_step(const Numbers& a, const Numbers& b, Numbers& h, Numbers& c) {
  const std::size_t n = h.size();
  for (std::size_t i = 0; i < n; ++i) {
    const auto sum = [&](std::size_t gate) { return a[gate * n + i] + b[gate * n + i]; };
    const auto open = [&](std::size_t gate) { return 1 / (1 + std::exp(-sum(gate))); };
    if (a.size() == 4 * n) {
      c[i] = open(1) * c[i] + open(0) * std::tanh(sum(2));
      h[i] = open(3) * std::tanh(c[i]);
    } else {
      h[i] = (1 - open(1)) * std::tanh(a[2 * n + i] + open(0) * b[2 * n + i]) + open(1) * h[i];
    }
  }
}

Numbers plain_outputs(const StackShape& shape, const Buffer<std::int64_t>& lengths,
                      const Variables& v) {
  Numbers y(to_size(lengths.size() * (shape.last_only ? shape.width() : shape.sequence())));
  for (Index track = 0; track < lengths.size() * shape.directions; ++track) {
    const Index sample = track / shape.directions;
    const Index way = track % shape.directions;
    const Numbers* own = &v[to_size(1 + 4 * way)];
    Numbers h(to_size(shape.hidden));
    Numbers c = h;
    for (Index i = 0; i < lengths.at(sample); ++i) {
      const Index row = sample * shape.steps + (way == 0 ? i : lengths.at(sample) - 1 - i);
      take_step(affine(v[0].data() + row * shape.features, own[0], own[2]),
                affine(h.data(), own[1], own[3]), h, c);
      const Index place = (shape.last_only ? sample : row) * shape.width() + way * shape.hidden;
      std::copy(h.begin(), h.end(), y.begin() + place);
    }
  }
  return y;
}

template <concepts::Scalar T>
Numbers numbers_of(const Buffer<T>& buffer) {
  Numbers numbers(to_size(buffer.size()));
  for (Index i = 0; i < buffer.size(); ++i) numbers[to_size(i)] = buffer(i);
  return numbers;
}

// Each gradient is compared with a central difference along a random direction.
void check_slopes(Dice& dice, const StackShape& shape, const Buffer<std::int64_t>& lengths,
                  const Variables& v, const Numbers& dy, const Variables& gradients,
                  double margin) {
  constexpr double eps = 1e-6;
  for (std::size_t which = 0; which < v.size(); ++which) {
    Variables above = v;
    Variables below = v;
    double slope = 0;
    double squares = 0;
    for (std::size_t i = 0; i < v[which].size(); ++i) {
      const double direction = dice.between(-1, 1);
      above[which][i] += eps * direction;
      below[which][i] -= eps * direction;
      slope += gradients[which][i] * direction;
      squares += gradients[which][i] * gradients[which][i];
    }
    const Numbers high = plain_outputs(shape, lengths, above);
    const Numbers low = plain_outputs(shape, lengths, below);
    double estimate = 0;
    for (std::size_t i = 0; i < dy.size(); ++i) estimate += dy[i] * (high[i] - low[i]) / (2 * eps);
    CAPTURE(which);
    REQUIRE(std::abs(slope - estimate) <= margin * (1 + std::sqrt(squares)));
  }
}

// `results` is the output, then a gradient for each of `values`.
template <RecurrentCell Cell, concepts::Scalar T>
void run_stack(const Problem& problem, int threads, const Buffer<std::int64_t>& lengths,
               const std::vector<Buffer<T>>& values, const Buffer<T>& dy,
               std::vector<Buffer<T>>& results) {
  using Stack = RecurrentStack<Tested, Cell, T>;
  std::vector<CellParameters<const T>> parameters;
  std::vector<CellParameters<T>> gradients;
  for (std::size_t i = 1; i < values.size(); i += 4) {
    parameters.push_back(
        {{values[i].data(), values[i + 1].data()}, {values[i + 2].data(), values[i + 3].data()}});
    gradients.push_back({{results[i + 1].data(), results[i + 2].data()},
                         {results[i + 3].data(), results[i + 4].data()}});
  }
  std::vector<Buffer<T>> packed;
  packed.reserve(parameters.size());
  for (CellParameters<const T>& cell : parameters) {
    if (!problem.prepared) break;
    const Matrix<const T> weight{std::exchange(cell.weight[1], nullptr), problem.shape.hidden,
                                 Cell::gates * problem.shape.hidden};
    T* const to = packed.emplace_back(pack_gemm_rhs<T>(weight, nullptr)).data();
    pack_gemm_rhs(weight, to);
    cell.prepared_hh = to;
  }
  Buffer<T> saved(problem.training ? problem.batch * problem.shape.saved(Cell::gates) : 0);
  const StackOperands<T> o{.shape = problem.shape,
                           .batch = problem.batch,
                           .lengths = problem.shape.padded ? lengths.data() : nullptr,
                           .parameters = parameters,
                           .gradients = gradients,
                           .x = values[0].data(),
                           .y = results[0].data(),
                           .dy = dy.data(),
                           .dx = results[1].data(),
                           .saved = problem.training ? saved.data() : nullptr};
  Scratch scratch{threads, Stack::workspace(queue_with(threads), o, problem.training)};
  Stack::forward(scratch.queue(), o);
  if (problem.training) Stack::backward(scratch.queue(), o);
  REQUIRE(scratch.margins_intact());
  REQUIRE(saved.margins_intact());
}

template <RecurrentCell Cell, concepts::Scalar T>
void check_stack(Dice& dice, const Problem& problem) {
  const StackShape& shape = problem.shape;
  CAPTURE(Cell::gates, sizeof(T), problem.batch, problem.training, shape.steps, shape.features,
          shape.hidden, shape.directions, shape.last_only, shape.padded);
  Buffer<std::int64_t> lengths(problem.batch);
  for (Index i = 0; i < problem.batch; ++i) {
    lengths[i] = shape.padded ? 1 + dice.below(problem.longest) : shape.steps;
  }
  std::vector values{dice.buffer<T>(problem.batch * shape.steps * shape.features)};
  for (Index way = 0; way < shape.directions; ++way) {
    for (const Index inputs : {shape.features, shape.hidden, Index{1}, Index{1}}) {
      const double bound = 1 / std::sqrt(static_cast<double>(inputs));
      values.push_back(dice.buffer<T>(inputs * Cell::gates * shape.hidden, -bound, bound));
    }
  }
  Variables variables;
  for (const Buffer<T>& each : values) variables.push_back(numbers_of(each));
  const Numbers y = plain_outputs(shape, lengths, variables);
  const Buffer<T> dy = dice.buffer<T>(std::ssize(y));
  Answers answers{dy.size()};
  for (Index i = 0; i < dy.size(); ++i) answers[i] = {.value = y[to_size(i)], .scale = 1};

  std::vector<Buffer<T>> start{Buffer<T>(dy.size()), Buffer<T>(values[0].size())};
  for (std::size_t i = 1; i < values.size(); ++i) {
    start.push_back(dice.buffer<T>(values[i].size(), 0, 0));
  }
  std::vector<Buffer<T>> first;
  for (const int threads : thread_counts) {
    std::vector<Buffer<T>> results = start;
    run_stack<Cell>(problem, threads, lengths, values, dy, results);
    require_matches("y", results[0], answers);
    if (first.empty()) first = results;
    REQUIRE(results == first);
  }
  if (!problem.training) return;
  Variables gradients;
  for (std::size_t i = 1; i < first.size(); ++i) gradients.push_back(numbers_of(first[i]));
  check_slopes(dice, shape, lengths, variables, numbers_of(dy), gradients,
               std::same_as<T, float> ? 1e-5 : 1e-7);
}

TEMPLATE_TEST_CASE("A recurrent layer matches plain loops on any number of threads", "", LstmCell,
                   GruCell) {
  Dice dice{1};
  for (const Index hidden : awkward_sizes<float>()) {
    for (const Index batch : {Index{1}, 2 + dice.below(hidden > 64 ? 2 : 12)}) {
      const StackShape shape{.steps = 1 + dice.below(4),
                             .features = 1 + dice.below(9),
                             .hidden = hidden,
                             .directions = 1 + dice.below(2),
                             .last_only = dice.flip(),
                             .padded = dice.flip()};
      check_stack<TestType, float>(dice, {.shape = shape, .batch = batch});
      check_stack<TestType, double>(dice,
                                    {.shape = shape, .batch = batch, .training = dice.flip()});
    }
  }
}

#if defined(LAMINA_WITH_CUDA)

TEMPLATE_TEST_CASE(
    "A GPU runs a recurrent layer in one launch if it is small, and otherwise by steps", "",
    LstmCell, GruCell) {
  Dice dice{2};
  const auto check = [&](Index hidden, Index batch, Index directions, bool resident) {
    const RecurrentOperands<TestType, float> sizes{{batch, 3}, hidden, directions};
    // An older GPU has too little shared memory for the largest of the resident layers.
    if (hidden != 128) CHECK(Recurrence<Cuda, TestType, float>::needs_zeros(sizes) != resident);
    const StackShape shape{
        .steps = 3, .features = 1, .hidden = hidden, .directions = directions, .padded = true};
    check_stack<TestType, float>(dice, {shape, batch});
  };
  check(128, 2, 1, true);
  // The last block of each direction has fewer samples than the others.
  check(3, 67, 2, true);
  check(200, 2, 2, false);
  check(2, 513, 2, false);
}

#else

TEST_CASE("Threads share a recurrent layer by tracks, or by columns of a large weight") {
  Dice dice{2};
  const StackShape small{.steps = 6, .features = 2, .hidden = 33, .directions = 2, .padded = true};
  check_stack<GruCell, float>(dice, {.shape = small, .batch = 13});
  for (const Index batch : {1, 3}) {
    check_stack<LstmCell, float>(dice, {{.steps = 3, .features = 2, .hidden = 223}, batch});
  }
}

TEST_CASE("A recurrent layer takes many tracks through a deep weight in pieces") {
  Dice dice{4};
  check_stack<LstmCell, float>(dice, {{.steps = 3, .features = 2, .hidden = 133}, 11});
}

TEST_CASE("A recurrent layer's prepared weights suit any batch size and thread count") {
  Dice dice{5};
  for (const Index hidden : {37, 223}) {
    const StackShape shape{.steps = 3, .features = 2, .hidden = hidden, .directions = 2};
    for (const Index batch : {1, 2, 9}) {
      const Problem problem{.shape = shape, .batch = batch, .training = false, .prepared = true};
      check_stack<LstmCell, float>(dice, problem);
      check_stack<GruCell, float>(dice, problem);
    }
  }
}

TEST_CASE("A recurrent layer predicts a long batch in groups") {
  Dice dice{3};
  const StackShape shape{
      .steps = 2731, .features = 1, .hidden = 16, .last_only = true, .padded = true};
  check_stack<GruCell, float>(dice, {.shape = shape, .batch = 65, .longest = 5, .training = false});
}

#endif

}  // namespace recurrent_stack_test
