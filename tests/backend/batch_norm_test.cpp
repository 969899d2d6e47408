#include "backend/harness.hpp"

namespace batch_norm_test {

using namespace harness;

constexpr double eps = 1e-5;
constexpr double momentum = 0.25;

struct Setting {
  Index rows;
  Index channels;
  bool use_batch = true;
  Activation activation = Activation::none;
  bool residual = false;
  bool dx = true;
  bool dparameters = true;
  bool signs = false;  // whether backward gets them instead of a ReLU's output
  bool other_dy = false;
  bool in_place = false;    // in backward
  double centre = 0;        // of the inputs
  double outlier = 0;       // added to the first row
  bool misaligned = false;  // the residual, so that the two passes load differently
  bool synchronised = false;
};

// Stands for a second rank that has the same rows.
struct TwinRank : StatsAllReduce {
  void sum(std::span<double> values) override {
    for (double& value : values) value *= 2;
  }
};

template <concepts::Scalar T>
class Trial {
 public:
  Trial(Dice& dice, const Setting& setting)
      : s_(setting),
        n_(s_.channels),
        x_(dice.buffer<T>(s_.rows * n_, s_.centre - 1, s_.centre + 1)),
        residual_(dice.buffer<T>(x_.size())),
        dy_(dice.buffer<T>(x_.size())),
        other_dy_(dice.buffer<T>(x_.size())),
        weight_(dice.buffer<T>(n_)),
        bias_(dice.buffer<T>(n_)),
        running_mean_(dice.buffer<T>(n_)),
        running_var_(dice.buffer<T>(n_, 0.5, 2)),
        statistics_(2 * n_),
        y_(x_.size()),
        signs_(divide_up(s_.rows, rows_of_signs) * n_) {
    for (Index c = 0; c < n_ && s_.rows > 0; ++c) x_[c] += static_cast<T>(s_.outlier);
    if (s_.misaligned) residual_.misalign();
  }

  void check() {
    CAPTURE(s_.rows, n_, s_.use_batch, s_.activation, s_.residual, s_.dx, s_.dparameters, s_.signs,
            s_.other_dy, s_.in_place, s_.synchronised);
    for (const int threads : thread_counts) {
      CAPTURE(threads);
      check_statistics(threads);
      check_output();
      check_gradients(threads);
    }
  }

 private:
  using Kernels = BatchNormalisation<Tested, T>;

  // One row has no variance, so it falls back on the running statistics.
  bool measures() const { return s_.use_batch && all_rows() > 1; }
  double all_rows() const { return static_cast<double>(s_.rows * (s_.synchronised ? 2 : 1)); }

  bool keeps_signs() const { return s_.signs && s_.activation == Activation::relu; }

  void run(void (*pass)(Queue<Tested>, const BatchNormOperands<T>&), int threads,
           BatchNormOperands<T> operands) {
    operands.rows = s_.rows;
    operands.channels = n_;
    operands.use_batch = s_.use_batch;
    operands.eps = eps;
    operands.momentum = momentum;
    operands.activation = s_.activation;
    operands.x = x_.data();
    operands.weight = weight_.data();
    operands.statistics = statistics_.data();
    operands.signs = keeps_signs() ? signs_.data() : nullptr;
    TwinRank twin;
    if (s_.synchronised) operands.all_reduce = &twin;
    Scratch scratch{threads, Kernels::workspace(queue_with(threads), n_)};
    pass(scratch.queue(), operands);
    REQUIRE(scratch.margins_intact());
    REQUIRE(signs_.margins_intact());
  }

  void check_statistics(int threads) {
    Buffer<T> running_mean = running_mean_;
    Buffer<T> running_var = running_var_;
    Buffer<std::int64_t> batches{7};
    statistics_ = Buffer<T>(2 * n_);
    y_ = Buffer<T>(x_.size());
    run(Kernels::forward, threads,
        {.residual = s_.residual ? residual_.data() : nullptr,
         .bias = bias_.data(),
         .running_mean = running_mean.data(),
         .running_var = running_var.data(),
         .batches = batches.data(),
         .y = y_.data()});

    Answers statistics{2 * n_};
    Answers means{running_mean_};
    Answers variances{running_var_};
    const auto rows = static_cast<double>(s_.rows);
    for (Index c = 0; c < n_; ++c) {
      Answer mean = means[c];
      double variance = running_var_(c);
      if (measures()) {
        mean = {};
        for (Index i = c; i < x_.size(); i += n_) mean += x_(i) / rows;
        variance = 0;
        for (Index i = c; i < x_.size(); i += n_)
          variance += std::pow(x_(i) - mean.value, 2) / rows;
        means[c] = means[c] * (1 - momentum);
        means[c] += mean * momentum;
        variances[c] = variances[c] * (1 - momentum);
        variances[c] += variance * all_rows() / (all_rows() - 1) * momentum;
      }
      statistics[c] = mean;
      statistics[n_ + c] = about(1 / std::sqrt(variance + eps));
    }
    require_matches("statistics", statistics_, statistics);
    require_matches("running mean", running_mean, means);
    require_matches("running variance", running_var, variances);
    REQUIRE(batches.at(0) == (measures() ? 8 : 7));
  }

  // From the statistics as the kernel rounded them.
  double normalised(Index i) const {
    return (x_(i) - statistics_(i % n_)) * statistics_(n_ + i % n_);
  }

  void check_output() const {
    Answers y{x_.size()};
    for (Index i = 0; i < y.size(); ++i) {
      y[i] += normalised(i) * weight_(i % n_);
      y[i] += bias_(i % n_);
      if (s_.residual) y[i] += residual_(i);
      y[i] = activated(s_.activation, y[i]);
    }
    require_matches("y", y_, y);
  }

  // The parameters serve as the gradients' earlier values.
  void check_gradients(int threads) {
    Buffer<T> input = s_.in_place ? dy_ : Buffer<T>(x_.size());
    Buffer<T> residual = s_.in_place ? other_dy_ : Buffer<T>(x_.size());
    const T* other_dy = s_.in_place ? residual.data() : other_dy_.data();
    Buffer<T> weight = weight_;
    Buffer<T> bias = bias_;
    run(Kernels::backward, threads,
        {.y = s_.activation == Activation::none || keeps_signs() ? nullptr : y_.data(),
         .dy = s_.in_place ? input.data() : dy_.data(),
         .other_dy = s_.other_dy ? other_dy : nullptr,
         .dx = s_.dx ? input.data() : nullptr,
         .dresidual = s_.residual ? residual.data() : nullptr,
         .dweight = s_.dparameters ? weight.data() : nullptr,
         .dbias = s_.dparameters ? bias.data() : nullptr});

    Answers dz{x_.size()};
    Answers dx{x_.size()};
    Answers dweight{weight_};
    Answers dbias{bias_};
    const double share = measures() ? 1 / static_cast<double>(s_.rows) : 0;
    for (Index c = 0; c < n_; ++c) {
      Answer sum;
      Answer correlation;
      for (Index i = c; i < x_.size(); i += n_) {
        const T dy = s_.other_dy ? dy_.at(i) + other_dy_.at(i) : dy_.at(i);
        dz[i] = before_activation(s_.activation, y_(i), dy);
        sum += dz[i];
        correlation += dz[i] * normalised(i);
      }
      dbias[c] += sum;
      dweight[c] += correlation;
      const double gain = weight_(c) * statistics_(n_ + c);
      for (Index i = c; i < x_.size(); i += n_) {
        dx[i] += dz[i] * gain;
        dx[i] += sum * (-share * gain);
        dx[i] += correlation * (-share * gain * normalised(i));
      }
    }
    if (s_.dx) require_matches("dx", input, dx);
    if (s_.residual) require_matches("dresidual", residual, dz);
    if (s_.dparameters) require_matches("dweight", weight, dweight);
    if (s_.dparameters) require_matches("dbias", bias, dbias);
  }

  Setting s_;
  Index n_;
  Buffer<T> x_;
  Buffer<T> residual_;
  Buffer<T> dy_;
  Buffer<T> other_dy_;
  Buffer<T> weight_;
  Buffer<T> bias_;
  Buffer<T> running_mean_;
  Buffer<T> running_var_;
  Buffer<T> statistics_;
  Buffer<T> y_;
  Buffer<T> signs_;
};

TEMPLATE_TEST_CASE("Batch norm is right at awkward sizes", "[backend]", float, double) {
  Dice dice{1};
  for (const Index channels : awkward_sizes<TestType>()) {
    const Index many = enough_for_all_threads(channels * cpu::streaming_cost);
    for (const Index rows : std::initializer_list<Index>{0, 1, 2, 3, 17, 63, 64, 65, 131, many}) {
      Trial<TestType>{dice,
                      {.rows = rows,
                       .channels = channels,
                       .activation = dice.pick(activations),
                       .residual = dice.flip(),
                       .signs = dice.flip(),
                       .other_dy = dice.flip(),
                       .in_place = dice.flip()}}
          .check();
    }
  }
}

TEMPLATE_TEST_CASE("Batch norm is right with every combination of options", "[backend]", float,
                   double) {
  Dice dice{2};
  for (const Activation activation : activations) {
    for (unsigned options = 0; options < 128; ++options) {
      Trial<TestType>{dice,
                      {.rows = 67,
                       .channels = cpu::Packet<TestType>::size + dice.below(2),
                       .use_batch = (options & 1U) != 0,
                       .activation = activation,
                       .residual = (options & 2U) != 0,
                       .dx = (options & 4U) != 0,
                       .dparameters = (options & 8U) != 0,
                       .signs = (options & 16U) != 0,
                       .other_dy = (options & 32U) != 0,
                       .in_place = (options & 64U) != 0}}
          .check();
    }
  }
}

TEST_CASE("Batch norm is right over several stretches of rows", "[backend]") {
  Dice dice{4};
  Trial<float>{dice, {.rows = 2501, .channels = 131, .activation = Activation::relu, .signs = true}}
      .check();
}

TEST_CASE("A large mean does not swamp batch norm's variance", "[backend]") {
  Dice dice{3};
  for (const Index rows : {Index{3}, Index{131}, enough_for_all_threads(5 * cpu::streaming_cost)}) {
    Trial<float>{dice, {.rows = rows, .channels = 5, .centre = 10'000}}.check();
  }
}

// A GPU splits more than 2048 rows among blocks, and launches each pass twice.
TEST_CASE("Batch norm is right for tall inputs, however they are aligned", "[backend]") {
  Dice dice{5};
  for (const Index channels : {3, 4, 20}) {
    for (const Activation activation : {Activation::none, Activation::relu, Activation::tanh}) {
      for (const bool residual : {false, true}) {
        Trial<float>{dice,
                     {.rows = 2049 + dice.below(300),
                      .channels = channels,
                      .use_batch = dice.below(4) > 0,
                      .activation = activation,
                      .residual = residual,
                      .signs = true,
                      .other_dy = dice.flip(),
                      .in_place = dice.flip(),
                      .centre = 100,
                      .misaligned = channels == 4}}
            .check();
      }
    }
  }
}

TEST_CASE("Synchronised batch norm uses all ranks' rows, but adds only its own to the gradients",
          "[backend]") {
  Dice dice{7};
  for (const Index rows : {0, 1, 30, 2100}) {
    for (const bool residual : {false, true}) {
      // A single row and its twin have no variance, so 1 / eps would magnify the last bit of the
      // sums beyond a double's tolerance. Floats cover that case.
      Trial<double>{dice, {.rows = rows == 1 ? 8 : rows, .channels = 3, .synchronised = true}}
          .check();
      Trial<float>{dice,
                   {.rows = rows,
                    .channels = 8,
                    .activation = Activation::relu,
                    .residual = residual,
                    .signs = true,
                    .other_dy = dice.flip(),
                    .in_place = true,
                    .synchronised = true}}
          .check();
    }
  }
}

#if defined(LAMINA_WITH_CUDA)
TEST_CASE("A first row far from the mean does not spoil batch norm's variance", "[backend]") {
  Dice dice{6};
  Trial<float>{dice, {.rows = 5003, .channels = 4, .outlier = 1000}}.check();
}
#endif

}  // namespace batch_norm_test
