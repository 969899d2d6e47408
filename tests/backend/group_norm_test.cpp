#include "backend/harness.hpp"
#include "lamina/backend/group_norm_kernels.hpp"

namespace group_norm_test {

using namespace harness;

using Operands = GroupNormOperands<float>;

class Trial {
 public:
  // The inputs are within one of `centre`.
  Trial(Dice& dice, const Operands& sizes, double centre)
      : op_(sizes),
        x_(dice.buffer<float>(op_.samples * op_.pixels * op_.channels, centre - 1, centre + 1)),
        dy_(dice.buffer<float>(x_.size())),
        weight_(dice.buffer<float>(op_.channels)),
        bias_(dice.buffer<float>(op_.channels)),
        y_(x_.size()),
        dx_(x_.size()),
        dweight_(weight_),
        dbias_(bias_) {
    op_.eps = 0.01;
    for (Index group = 0; group < op_.samples * op_.groups; ++group) solve(group);
  }

  Trial& misaligned() {
    x_.misalign();
    return *this;
  }

  // The parameters are also what their gradients start as.
  template <class Kernel>
  void check() {
    for (const int threads : thread_counts) {
      CAPTURE(op_.samples, op_.pixels, op_.channels, op_.groups, threads);
      Scratch scratch{threads, Kernel::workspace(queue_with(threads), op_)};
      Buffer<float> statistics(3 * op_.samples * op_.groups);
      Buffer<float> y(x_.size());
      Buffer<float> dx(x_.size());
      Buffer<float> dweight = weight_;
      Buffer<float> dbias = bias_;
      Operands op = op_;
      op.x = x_.data();
      op.dy = dy_.data();
      op.weight = weight_.data();
      op.bias = bias_.data();
      op.statistics = statistics.data();
      op.y = y.data();
      Kernel::forward(scratch.queue(), op);

      // Each gradient may be the only one that is wanted.
      for (const auto& [field, result] :
           {std::pair{&Operands::dx, &dx}, std::pair{&Operands::dweight, &dweight},
            std::pair{&Operands::dbias, &dbias}}) {
        Operands one = op;
        one.*field = result->data();
        Kernel::backward(scratch.queue(), one);
      }
      Buffer<float> dx_with_others(x_.size());
      Buffer<float> dweight_with_others = weight_;
      op.dx = dx_with_others.data();
      op.dweight = dweight_with_others.data();
      Kernel::backward(scratch.queue(), op);
      require_matches("dx with others", dx_with_others, dx_);
      require_matches("dweight with others", dweight_with_others, dweight_);
      require_matches("y", y, y_);
      require_matches("dx", dx, dx_);
      require_matches("dweight", dweight, dweight_);
      require_matches("dbias", dbias, dbias_);
      REQUIRE((scratch.margins_intact() && statistics.margins_intact()));
    }
  }

 private:
  // Plain loops for one group.
  void solve(Index group) {
    std::vector<Index> members;
    const Index size = op_.group_channels();
    for (Index i = 0; i < op_.group_size(); ++i) {
      const Index pixel = group / op_.groups * op_.pixels + i / size;
      members.push_back(pixel * op_.channels + group % op_.groups * size + i % size);
    }
    const double share = 1 / static_cast<double>(members.size());
    double mean = 0;
    for (const Index i : members) mean += op_.centred ? x_(i) * share : 0;
    double variance = 0;
    for (const Index i : members) variance += (x_(i) - mean) * (x_(i) - mean) * share;
    const double reciprocal = 1 / std::sqrt(variance + op_.eps);
    // Its error is in proportion to the deviation, whatever the mean is.
    const auto z = [&](Index i) {
      const double value = (x_(i) - mean) * reciprocal;
      return Answer{value, 1 + std::abs(value)};
    };

    Answer mean_g;
    Answer mean_gz;
    for (const Index i : members) {
      const Index c = i % op_.channels;
      y_[i] = z(i) * weight_(c);
      y_[i] += bias_(c);
      dweight_[c] += z(i) * dy_(i);
      dbias_[c] += dy_(i);
      if (op_.centred) mean_g += dy_(i) * weight_(c) * share;
      mean_gz += z(i) * (dy_(i) * weight_(c) * share);
    }
    for (const Index i : members) {
      dx_[i] = about(dy_(i) * weight_(i % op_.channels) * reciprocal);
      dx_[i] += mean_g * -reciprocal;
      dx_[i] += mean_gz * (-reciprocal * z(i).value);
    }
  }

  Operands op_;
  Buffer<float> x_;
  Buffer<float> dy_;
  Buffer<float> weight_;
  Buffer<float> bias_;
  Answers y_;
  Answers dx_;
  Answers dweight_;
  Answers dbias_;
};

TEST_CASE("Layer normalisation matches plain loops, whatever the mean") {
  using Kernel = LayerNormalisation<Tested, float>;
  Dice dice{1};
  for (const double centre : {0.0, 10000.0}) {
    for (const Index channels : awkward_sizes<float>()) {
      Trial{dice, {.samples = 3, .channels = channels}, centre}.check<Kernel>();
    }
    Trial{dice, {.samples = support::on_cpu ? 707 : 35, .channels = 37}, centre}.check<Kernel>();
    Trial{dice, {.samples = 2, .channels = 5003}, centre}.check<Kernel>();
  }
}

// On a GPU a row gets from one thread to a whole block, and the longest are read in chunks. The
// parameters' gradients of more than 2048 rows are split among blocks.
TEST_CASE("Layer and RMS normalisation are right for tall and wide inputs, however aligned") {
  using Kernel = LayerNormalisation<Tested, float>;
  Dice dice{3};
  const std::vector<std::array<Index, 2>> sizes{{2100, 12}, {5, 384}, {3, 1028}, {2, 8200}};
  for (const auto& [samples, channels] : sizes) {
    Trial{dice, {.samples = samples, .channels = channels, .centred = dice.flip()}, 0}
        .misaligned()
        .check<Kernel>();
    Trial{dice, {.samples = samples, .channels = channels, .centred = false}, 0}.check<Kernel>();
    Trial{dice, {.samples = samples, .channels = channels}, 100}.check<Kernel>();
  }
}

TEST_CASE("Group normalisation matches plain loops, whatever the mean") {
  using Kernel = GroupNormalisation<Tested, float>;
  Dice dice{2};
  // Threads share the samples of the last one unevenly.
  const std::vector<std::array<Index, 4>> sizes{
      {2, 1, 6, 3},   {3, 2, 1, 1},   {2, 5, 19, 19},
      {2, 33, 34, 2}, {1, 7, 64, 16}, {2, support::on_cpu ? 401 : 9, 35, 7}};
  for (const double centre : {0.0, 10000.0}) {
    for (const auto& [samples, pixels, channels, groups] : sizes) {
      Trial{dice, {samples, pixels, channels, groups}, centre}.check<Kernel>();
    }
  }
  Trial{dice, {3, 5, 24, 2}, 0}.misaligned().check<Kernel>();
  // A GPU splits a group this large among blocks.
  Trial{dice, {1, 2101, 12, 1}, 100}.check<Kernel>();
}

}  // namespace group_norm_test
