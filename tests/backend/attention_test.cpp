#include "backend/harness.hpp"
#include "lamina/backend/attention_kernels.hpp"

namespace attention_kernel_test {

using namespace harness;

enum class MaskKind : std::uint8_t { none, padding, flags, bias };

struct Problem {
  Index batch;
  Index queries;
  Index keys;
  Index key_heads;
  Index group;
  Index depth;
  Index value_depth = depth;
  bool causal = false;
  bool queries_last = false;
  bool dropping = false;
  MaskKind mask = MaskKind::none;
  // Bit 0 is set if the mask has an entry for each sample, and the next for each head, query and
  // key.
  Index mask_axes = 15;
  double scale = 0.25;

  Index heads() const { return key_heads * group; }
  Index along(int axis, Index extent) const { return (mask_axes >> axis & 1) == 1 ? extent : 1; }
};

// The keys and the values share an array, so that their positions are not contiguous.
template <concepts::Scalar T>
class Trial {
 public:
  Trial(Dice& dice, const Problem& problem)
      : p_(problem),
        q_(dice.buffer<T>(p_.batch * p_.queries * p_.heads() * p_.depth, -2, 2)),
        kv_(dice.buffer<T>(p_.batch * p_.keys * kv_stride_, -2, 2)),
        dy_(dice.buffer<T>(p_.batch * p_.queries * p_.heads() * p_.value_depth)),
        bias_(dice.buffer<T>(mask_.size())) {
    // Among the rows of the mask, one starts with a hidden key, the next hides every key, and the
    // third ends with hidden keys.
    for (Index i = 0; i < flags_.size(); ++i) {
      const Index place = i % (3 * mask_.keys);
      const bool sure = place == 0 || place / mask_.keys == 1 || 2 * place >= 5 * mask_.keys;
      const bool hidden = sure || dice.below(4) == 0;
      flags_[i] = hidden == (p_.mask == MaskKind::padding) ? 7 : 0;
      if (hidden) bias_[i] = -infinity<T>;
    }
    for (Index head = 0; head < p_.batch * p_.heads(); ++head) {
      for (Index query = 0; query < p_.queries; ++query) {
        attend(head / p_.heads(), head % p_.heads(), query);
      }
    }
  }

  void check(Precision precision = Precision::full) {
    using Kernel = Attention<Tested, T>;
    CAPTURE(p_.batch, p_.queries, p_.keys, p_.key_heads, p_.group, p_.depth, p_.value_depth);
    CAPTURE(p_.causal, p_.queries_last, p_.dropping, p_.mask, p_.mask_axes, p_.scale);
    std::vector<Buffer<T>> on_one_thread;
    for (const int threads : thread_counts) {
      CAPTURE(threads);
      Buffer<T> y(dy_.size());
      Buffer<T> dq(q_.size());
      Buffer<T> dkv(kv_.size());
      Buffer<T> dbias(bias_.size());
      AttentionOperands<T> op = operands();
      Buffer<T> statistics(attention_statistics * p_.batch * p_.heads() * p_.queries);
      op.statistics = statistics.data();
      op.y = y.data();
      op.q.gradient = dq.data();
      op.k.gradient = dkv.data();
      op.v.gradient = dkv.data() + p_.key_heads * p_.depth;
      if (p_.mask == MaskKind::bias) op.mask.dbias = dbias.data();
      Scratch forward{threads, Kernel::workspace(queue_with(threads), op, false)};
      Scratch backward{threads, Kernel::workspace(queue_with(threads), op, true)};
      std::array queues{forward.queue(), backward.queue()};
#if defined(LAMINA_WITH_CUDA)
      for (Queue<Tested>& queue : queues) queue.precision = precision;
#endif
      // A forward pass that saves nothing may be a different kernel.
      Buffer<T> predicted(dy_.size());
      AttentionOperands<T> predicting = op;
      predicting.y = predicted.data();
      predicting.statistics = nullptr;
      if (!support::on_cpu && p_.queries < 8) {
        Kernel::forward(queues[0], predicting);
        require_matches("the prediction", predicted, allowing(precision, y_));
      }
      Kernel::forward(queues[0], op);
      Kernel::backward(queues[1], op);
      require_matches("y", y, allowing(precision, y_));
      require_matches("dq", dq, allowing(precision, dq_));
      require_matches("dk and dv", dkv, allowing(precision, dkv_));
      if (p_.mask == MaskKind::bias) require_matches("dbias", dbias, allowing(precision, dbias_));
      REQUIRE((forward.margins_intact() && backward.margins_intact()));
      REQUIRE(statistics.margins_intact());
      const std::vector<Buffer<T>> results{y, dq, dkv, dbias};
      if (threads == 1) on_one_thread = results;
      REQUIRE((results == on_one_thread));
    }
  }

  AttentionOperands<T> operands() const {
    AttentionOperands<T> op{.batch = p_.batch,
                            .queries = p_.queries,
                            .keys = p_.keys,
                            .heads = p_.heads(),
                            .key_heads = p_.key_heads,
                            .depth = p_.depth,
                            .value_depth = p_.value_depth,
                            .scale = static_cast<T>(p_.scale),
                            .causal = p_.causal,
                            .first_position = first_position_,
                            .random = {Seed{5}, 3, pass_.data(), first_sample},
                            .q = {q_.data(), p_.heads() * p_.depth},
                            .k = {kv_.data(), kv_stride_},
                            .v = {kv_.data() + p_.key_heads * p_.depth, kv_stride_},
                            .dy = dy_.data()};
    if (p_.dropping) op.dropout = Mask<T>{.threshold = threshold, .scale = T(boost)};
    if (p_.mask == MaskKind::none) return op;
    op.mask = mask_;
    op.mask.flags_hide = p_.mask == MaskKind::padding;
    op.mask.flags = p_.mask == MaskKind::bias ? nullptr : flags_.data();
    op.mask.bias = p_.mask == MaskKind::bias ? bias_.data() : nullptr;
    return op;
  }

 private:
  static constexpr double boost = 1.25;
  static constexpr std::uint64_t threshold = (std::uint64_t{1} << 32U) / 5;
  static constexpr Index first_sample = 9;

  // TF32 rounds both factors of a product by up to 2^-11, which is a thousand times the tolerance.
  static Answers allowing(Precision precision, Answers answers) {
    for (Index i = 0; i < answers.size() && precision != Precision::full; ++i) {
      answers[i].scale *= 1000;
    }
    return answers;
  }

  // Checkpoints depend on this order of the random numbers.
  double dropout_factor(Index sample, Index head, Index query, Index key) const {
    if (!p_.dropping) return 1;
    const Index element = (head * p_.keys + key) * p_.queries + query;
    const RandomBlock bits = stream_.block(element / 4, first_sample + sample);
    return bits[to_size(element % 4)] < threshold ? 0 : boost;
  }

  // Plain loops for one query.
  void attend(Index sample, Index head, Index query) {
    const Index row = (sample * p_.queries + query) * p_.heads() + head;
    const Index q = row * p_.depth;
    const Index out = row * p_.value_depth;
    const auto k = [&](Index key) {
      return (sample * p_.keys + key) * kv_stride_ + head / p_.group * p_.depth;
    };
    const auto v = [&](Index key) {
      return (sample * p_.keys + key) * kv_stride_ + p_.key_heads * p_.depth +
             head / p_.group * p_.value_depth;
    };
    const auto masked = [&](Index key) {
      const Index matrix = sample % mask_.samples * mask_.heads + head % mask_.heads;
      return (matrix * mask_.queries + query % mask_.queries) * mask_.keys + key % mask_.keys;
    };

    Answers weights{p_.keys};
    double total = 0;
    for (Index key = 0; key < p_.keys; ++key) {
      if (p_.causal && key > query + first_position_) continue;
      if (p_.mask != MaskKind::none && std::isinf(bias_(masked(key)))) continue;
      Answer score;
      for (Index i = 0; i < p_.depth; ++i) score += p_.scale * q_(q + i) * kv_(k(key) + i);
      if (p_.mask == MaskKind::bias) score += bias_(masked(key));
      // An error in the exponent is a relative error in the result.
      weights[key] = Answer{1, 1 + score.scale} * std::exp(score.value);
      total += weights[key].value;
    }
    if (total == 0) return;

    Answers dp{p_.keys};
    Answer mean;
    for (Index key = 0; key < p_.keys; ++key) {
      const double factor = dropout_factor(sample, head, query, key);
      weights[key] = weights[key] * (1 / total);
      for (Index i = 0; i < p_.value_depth; ++i) {
        y_[out + i] += weights[key] * (factor * kv_(v(key) + i));
        dkv_[v(key) + i] += weights[key] * (factor * dy_(out + i));
        dp[key] += factor * dy_(out + i) * kv_(v(key) + i);
      }
      mean += dp[key] * weights[key].value;
    }
    for (Index key = 0; key < p_.keys; ++key) {
      dp[key] += mean * -1;
      const Answer ds{weights[key].value * dp[key].value, weights[key].scale * dp[key].scale};
      dbias_[masked(key)] += ds;
      for (Index i = 0; i < p_.depth; ++i) {
        dq_[q + i] += ds * (p_.scale * kv_(k(key) + i));
        dkv_[k(key) + i] += ds * (p_.scale * q_(q + i));
      }
    }
  }

  Problem p_;
  Index kv_stride_ = p_.key_heads * (p_.depth + p_.value_depth);
  Index first_position_ = p_.queries_last ? p_.keys - p_.queries : 0;
  AttentionMask<T> mask_{p_.along(0, p_.batch), p_.along(1, p_.heads()), p_.along(2, p_.queries),
                         p_.along(3, p_.keys)};
  Buffer<std::int64_t> pass_{4};
  RandomStream stream_{Seed{5}, Purpose::layer, 3, 4};
  Buffer<T> q_;
  Buffer<T> kv_;
  Buffer<T> dy_;
  Buffer<T> bias_;
  Buffer<std::uint8_t> flags_{Buffer<std::uint8_t>(mask_.size())};
  Answers y_{dy_.size()};
  Answers dq_{q_.size()};
  Answers dkv_{kv_.size()};
  Answers dbias_{bias_.size()};
};

Problem with_random_options(Dice& dice, Problem problem) {
  problem.causal = dice.flip();
  problem.queries_last = dice.flip();
  problem.dropping = dice.below(3) == 0;
  problem.mask = static_cast<MaskKind>(dice.below(4));
  problem.mask_axes = problem.mask == MaskKind::padding ? 9 : dice.below(16);
  problem.scale = dice.pick(std::array{0.25, 0.25, 0.25, -0.125, 0.0});

  return problem;
}

TEST_CASE("Attention's kernels match plain loops with every kind of mask") {
  Dice dice{1};
  for (const Problem& sizes :
       {Problem{3, 1, 1, 1, 1, 1}, Problem{3, 1, 9, 2, 3, 3, 5}, Problem{3, 7, 4, 3, 1, 1},
        Problem{2, 17, 19, 2, 2, 19, 6}, Problem{2, 2, support::on_cpu ? 131 : 33, 1, 2, 17, 35}}) {
    for (int trial = 0; trial < (support::on_cpu ? 24 : 8); ++trial) {
      Trial<float>{dice, with_random_options(dice, sizes)}.check();
    }
  }
}

TEST_CASE("Attention's kernels match plain loops on several blocks and threads") {
  Dice dice{2};
  for (int trial = 0; trial < (support::on_cpu ? 12 : 1); ++trial) {
    Trial<float>{dice, with_random_options(dice, {2, 131, 70, 2, 1 + trial % 2, 5})}.check();
  }
  Trial<float>{dice, {1, 64, 64, 2, 1, 32}}.check();
  Trial<float>{dice, {1, 65, 65, 1, 1, 67, 67, true, false, true}}.check();
  Trial<float>{dice, {1, 1, support::on_cpu ? 300 : 20, 3, 3, 64, 64, true, true}}.check();
}

TEST_CASE("NaN in a hidden key, or in the value of trailing padding, stays out of the output") {
  constexpr float bad = not_a_number<float>;
  const Buffer<float> q{1, 1, 1, 1, 1, 1, 1, 1, 1};
  const Buffer<float> k{0, bad, 0, bad};
  const Buffer<float> v{2, 5, 4, bad};
  const Buffer<std::uint8_t> flags{1, 0, 1, 0};
  for (const Index queries : {1, 9}) {
    Buffer<float> y(queries);
    const AttentionOperands<float> op{.batch = 1,
                                      .queries = queries,
                                      .keys = 4,
                                      .heads = 1,
                                      .depth = 1,
                                      .mask = {.keys = 4, .flags = flags.data()},
                                      .q = {q.data(), 1},
                                      .k = {k.data(), 1},
                                      .v = {v.data(), 1},
                                      .y = y.data()};
    Scratch scratch{1, Attention<Tested, float>::workspace(queue_with(), op, false)};
    Attention<Tested, float>::forward(scratch.queue(), op);
    for (Index i = 0; i < queries; ++i) CHECK(y.at(i) == 3);
  }
}

TEST_CASE("Huge scores give all the weight to one key") {
  constexpr Index length = 8;
  Dice dice{6};
  const auto q = dice.buffer<float>(length, 1e6, 2e6);
  Buffer<float> k = dice.buffer<float>(length, 0, 1e6);
  k[5] = 1.234567e6F;
  const auto v = dice.buffer<float>(length);
  for (const Index queries : {Index{1}, length}) {
    Buffer<float> y(queries);
    const AttentionOperands<float> op{.batch = 1,
                                      .queries = queries,
                                      .keys = length,
                                      .heads = 1,
                                      .depth = 1,
                                      .scale = 0.3F,
                                      .q = {q.data(), 1},
                                      .k = {std::as_const(k).data(), 1},
                                      .v = {v.data(), 1},
                                      .y = y.data()};
    Scratch scratch{1, Attention<Tested, float>::workspace(queue_with(), op, false)};
    Attention<Tested, float>::forward(scratch.queue(), op);
    for (Index i = 0; i < queries; ++i) CHECK(y.at(i) == v.at(5));
  }
}

TEST_CASE("Attention's workspace grows no faster than the length") {
  const auto bytes = [](Index length) {
    const AttentionOperands<float> op{
        .batch = 1, .queries = length, .keys = length, .heads = 8, .depth = 64};
    return Attention<Tested, float>::workspace(queue_with(), op, true);
  };
  CHECK(bytes(65536) <= 16 * bytes(4096));
}

TEST_CASE("Attention's kernels match plain loops at every depth, and with a long cache") {
  Dice dice{3};
  for (const Problem& sizes : {Problem{1, 70, 67, 1, 1, 40, 64}, Problem{1, 9, 68, 1, 2, 128, 72},
                               Problem{1, 6, 35, 1, 1, 133, 7}, Problem{1, 34, 5, 1, 1, 4, 132},
                               Problem{1, 2, 200, 1, 2, 8}, Problem{1, 1, 70, 1, 1, 130, 131}}) {
    for (int trial = 0; trial < 2; ++trial) {
      Trial<float>{dice, with_random_options(dice, sizes)}.check();
    }
  }
  for (int trial = 0; trial < 4; ++trial) {
    Trial<double>{dice, with_random_options(dice, {2, 35, 37, 1, 2, 3, 36 / (1 + trial)})}.check();
  }
}

TEST_CASE("Attention's kernels sum a mask's gradient along any axes") {
  Dice dice{4};
  for (Index axes = 0; axes < 16; ++axes) {
    // Each of the two long axes spans several tiles, both where it is summed and where it is not.
    Problem problem{2, axes % 2 == 0 ? 66 : 3, axes % 2 == 0 ? 3 : 66, 1, 2, 2};
    problem = with_random_options(dice, problem);
    problem.mask = MaskKind::bias;
    problem.mask_axes = axes;
    Trial<float>{dice, problem}.check();
  }
}

#if defined(LAMINA_WITH_CUDA)
TEST_CASE("Attention on the tensor cores is as exact as TF32 allows") {
  Dice dice{5};
  for (const Problem& sizes : {Problem{1, 18, 70, 1, 2, 7, 32}, Problem{1, 66, 9, 1, 1, 64, 40},
                               Problem{1, 7, 35, 1, 1, 132, 100}}) {
    Trial<float>{dice, with_random_options(dice, sizes)}.check(Precision::tf32);
  }
}
#endif

}  // namespace attention_kernel_test
