#include "backend/harness.hpp"
#include "lamina/backend/attention_kernels.hpp"

namespace attention_kernel_test {

using namespace harness;

struct Problem {
  Index batch;
  Index length;
  Index heads;
  Index depth;
  bool causal = false;
  bool padded = false;
  bool dropping = false;

  Index width() const { return heads * depth; }
  Index outputs() const { return batch * length * width(); }
};

template <concepts::Scalar T>
class Trial {
 public:
  Trial(Dice& dice, const Problem& problem)
      : p_(problem),
        qkv_(dice.buffer<T>(3 * p_.outputs(), -2, 2)),
        dy_(dice.buffer<T>(p_.outputs())),
        padding_(p_.batch * p_.length),
        kept_(p_.batch * p_.heads * p_.length * p_.length),
        y_(p_.outputs()),
        dqkv_(3 * p_.outputs()) {
    // The first sample starts with padding, the second is nothing else, and the third ends with it.
    for (Index i = 0; i < padding_.size(); ++i) {
      const Index place = i % (3 * p_.length);
      const bool sure = place == 0 || place / p_.length == 1 || 2 * place >= 5 * p_.length;
      padding_[i] = p_.padded && (sure || dice.below(4) == 0) ? 7 : 0;
    }
    for (Index i = 0; i < kept_.size(); ++i) kept_[i] = dice.below(5) == 0 ? 0 : 1;
    for (Index head = 0; head < p_.batch * p_.heads; ++head) {
      for (Index query = 0; query < p_.length; ++query) attend(head, query);
    }
  }

  template <class Kernel = Attention<Tested, T>>
  void check() {
    for (const int threads : thread_counts) {
      CAPTURE(p_.batch, p_.length, p_.heads, p_.depth, p_.causal, p_.padded, p_.dropping, threads);
      Buffer<T> y(p_.outputs());
      Buffer<T> dqkv(3 * p_.outputs());
      AttentionOperands<T> op{.batch = p_.batch,
                              .length = p_.length,
                              .heads = p_.heads,
                              .depth = p_.depth,
                              .causal = p_.causal,
                              .padding = p_.padded ? padding_.data() : nullptr,
                              .qkv = qkv_.data(),
                              .y = y.data(),
                              .dy = dy_.data(),
                              .dqkv = dqkv.data()};
      if (p_.dropping) op.dropout = Mask<T>{.scale = T(boost), .kept = kept_.data()};
      Scratch forward{threads, Kernel::workspace(queue_with(threads), op, p_.dropping)};
      Scratch backward{threads, Kernel::workspace(queue_with(threads), op, true)};
      Kernel::forward(forward.queue(), op);
      Kernel::backward(backward.queue(), op);
      require_matches("y", y, y_);
      require_matches("dqkv", dqkv, dqkv_);
      REQUIRE((forward.margins_intact() && backward.margins_intact()));
    }
  }

 private:
  static constexpr double boost = 1.25;

  // Plain loops for one query.
  void attend(Index head, Index query) {
    const Index first_row = head / p_.heads * p_.length;
    const Index column = head % p_.heads * p_.depth;
    const auto at = [&](Index position, Index third) {
      return ((first_row + position) * 3 + third) * p_.width() + column;
    };
    const Index out = (first_row + query) * p_.width() + column;
    const double scale = 1 / std::sqrt(static_cast<double>(p_.depth));

    Answers weights{p_.length};
    double total = 0;
    for (Index key = 0; key < (p_.causal ? query + 1 : p_.length); ++key) {
      if (padding_.at(first_row + key) != 0) continue;
      Answer score;
      for (Index i = 0; i < p_.depth; ++i) score += qkv_(at(query, 0) + i) * qkv_(at(key, 1) + i);
      // An error in the exponent is a relative error in the result.
      weights[key] = Answer{1, 1 + score.scale * scale} * std::exp(score.value * scale);
      total += weights[key].value;
    }
    if (total == 0) return;

    Answers dp{p_.length};
    Answer mean;
    for (Index key = 0; key < p_.length; ++key) {
      const double kept = kept_((head * p_.length + key) * p_.length + query);
      const double factor = p_.dropping ? boost * kept : 1;
      weights[key] = weights[key] * (1 / total);
      for (Index i = 0; i < p_.depth; ++i) {
        y_[out + i] += weights[key] * (factor * qkv_(at(key, 2) + i));
        dqkv_[at(key, 2) + i] += weights[key] * (factor * dy_(out + i));
        dp[key] += factor * dy_(out + i) * qkv_(at(key, 2) + i);
      }
      mean += dp[key] * weights[key].value;
    }
    for (Index key = 0; key < p_.length; ++key) {
      dp[key] += mean * -1;
      const Answer ds{weights[key].value * dp[key].value, weights[key].scale * dp[key].scale};
      for (Index i = 0; i < p_.depth; ++i) {
        dqkv_[at(query, 0) + i] += ds * (scale * qkv_(at(key, 1) + i));
        dqkv_[at(key, 1) + i] += ds * (scale * qkv_(at(query, 0) + i));
      }
    }
  }

  Problem p_;
  Buffer<T> qkv_;
  Buffer<T> dy_;
  Buffer<std::uint8_t> padding_;
  Buffer<std::uint8_t> kept_;
  Answers y_;
  Answers dqkv_;
};

TEST_CASE("Attention's kernels match plain loops with every kind of mask") {
  Dice dice{1};
  for (Problem problem : {Problem{3, 1, 1, 1}, Problem{3, 1, 2, 3}, Problem{3, 7, 3, 1},
                          Problem{4, 17, 2, 19}, Problem{3, support::on_cpu ? 131 : 33, 1, 5}}) {
    for (int options = 0; options < 8; ++options) {
      problem.causal = options % 2 == 1;
      problem.padded = options / 2 % 2 == 1;
      problem.dropping = options / 4 == 1;
      Trial<float>{dice, problem}.check();
    }
  }
  Trial<float>{dice, {1, 64, 2, 32}}.check();
  Trial<float>{dice, {1, support::on_cpu ? 100 : 20, 2, 24, true, false, true}}.check();
  Trial<float>{dice, {1, 65, 1, 67, true, true, true}}.check();
}

#if defined(LAMINA_WITH_CUDA)
TEST_CASE("Attention on a GPU takes a batch in pieces that fit its budget") {
  Dice dice{2};
  Trial<float> trial{dice, {5, 4, 2, 3, true, true, true}};
  trial.check<lamina::detail::cuda::BatchedAttention<float, sizeof(float) * 2 * (2 * 4 * 4)>>();
  trial.check<lamina::detail::cuda::BatchedAttention<float, 1>>();
}
#endif

}  // namespace attention_kernel_test
