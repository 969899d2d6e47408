// A training step as one recording, which a GPU replays with no allocation and no wait.
//
// A recording freezes every argument. So whatever changes from step to step lives at a fixed place
// on the device: the batch, the optimiser's rule with its rate, and the number of the pass.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/batch_uploader.hpp"
#include "lamina/train/step/cuda_graph_cache.hpp"
#include "lamina/train/step/step_queue.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct ConcludeStep {
  StepData* step;
  const StepRules* rules;
  const Fault* fault;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    const bool finite = std::isfinite(step->score.loss) && std::isfinite(step->norm.value);
    step->fault = fault != nullptr ? *fault : Fault{};
    if (!finite || step->score.bad_sample >= 0 || step->fault.kind != FaultKind::none) {
      step->blocked = true;
    }
    step->scale = scale_to_mean<T>(step->score.weight, step->norm, rules->max_norm);
    step->miscounted = step->empty_steps - rules->empty_steps;
    if (step->score.weight == 0) ++step->empty_steps;
  }
};

template <NumberedRule Rule>
struct CorrectNumber {
  const StepData* step;
  Rule* rule;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    if (step->miscounted > 0 && rule->step > step->miscounted) {
      rule->set_step(rule->step - step->miscounted);
    }
  }
};

struct RevertIfBlocked {
  const StepData* step;

  LAMINA_HOST_DEVICE void operator()(std::int64_t& buffer, std::int64_t before) const {
    if (step->blocked) buffer = before;
  }
};

template <class Rule, concepts::Scalar T>
struct UpdateUnlessBlocked {
  const StepData* step;
  const Rule* rule;

  template <std::same_as<T>... State>
  LAMINA_HOST_DEVICE void operator()(T& parameter, T& gradient, State&... state) const {
    if (step->blocked || step->score.weight == 0) return;
    WithMeanGradient<Rule, T>{*rule, step->scale}(parameter, gradient, state...);
  }
};

// An optimiser's kernel and the part of the arrays that it works on.
template <concepts::Device D, concepts::Scalar T>
struct Update {
  void (*launch)(const Update&, const StepData*) = nullptr;
  void* rule = nullptr;
  Index size = 0;
  std::array<T*, 8> arrays{};  // the parameters, the gradients, then the state

  bool operator==(const Update&) const = default;

  template <class Rule, std::size_t... I>
  static void run(const Update& update, const StepData* step) {
    for_each(Queue<D>::current(), update.size,
             UpdateUnlessBlocked<Rule, T>{step, static_cast<const Rule*>(update.rule)},
             update.arrays[I]...);
  }
  template <NumberedRule Rule>
  static void correct(const Update& update, const StepData* step) {
    for_each_position(Queue<D>::current(), 1,
                      CorrectNumber<Rule>{step, static_cast<Rule*>(update.rule)});
  }
  template <class Rule, std::size_t... I>
  static auto launcher(std::index_sequence<I...> /*arrays*/) {
    return run<Rule, I...>;
  }
};

template <concepts::Model M, concepts::Loss L, concepts::Optimizer O>
class CudaGraphStepper : public Stepper<M, L, O, LocalLink> {
  using Base = Stepper<M, L, O, LocalLink>;
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Time = Timeline<D>;
  using Base::descent_;
  using Base::judge_;
  using Base::pass_;

 public:
  using Outcome = StepFuture<D>;
  using Base::Base;

  void synchronize() {
    const typename Time::Lock lock;
    Base::synchronize();
    descent_.take_back(ledger_->take_blocked());
  }

  template <concepts::Tensors X, concepts::Tensor Y>
  Outcome train(const X& x, const Y& y, const BatchShard& portion) {
    const typename Time::Lock lock;
    descent_.take_back(ledger_->take_blocked());
    if (std::exchange(needs_outcome_, false) || descent_.needs_true_count()) wait_and_recount();
    if (y.extent(0) == 0 || portion.error || !recordable_ || portion.pieces.size() > 1 ||
        descent_.update_groups().size() > std::tuple_size_v<decltype(StepRules::rules)>) {
      wait_and_recount();
      return Base::train(x, y, portion);
    }
    check_one_target_each(count_samples(x), y.extent(0));
    Access::state(this->model()).pending_steps.hand_to(ledger_);
    send_rules(ledger_->open());
    try {
      const auto batch = fix(x, y);
      repertoire_.perform([&]() -> const Kind& { return kind_of(y.extent(0)); },
                          [&] { enqueue(batch.first, batch.second); });
    } catch (...) {
      // A buffer that failed to grow is gone, and could come back smaller at the same address.
      repertoire_.clear();
      throw;
    }
    descent_.count_update();
    return {ledger_, ledger_->close(descent_.updates(), portion.numbers)};
  }

 private:
  // All that a recording depends on.
  struct Kind {
    Index samples = 0;
    std::uint64_t seed = 0;
    std::shared_ptr<const PlanSet> plans{};
    std::vector<Update<D, T>> updates{};
    std::array<const void*, 7> memory{};

    bool operator==(const Kind&) const = default;
  };

  void wait_and_recount() {
    ledger_->synchronize();
    descent_.take_back(ledger_->take_blocked());
  }

  const Kind& kind_of(Index samples) {
    kind_.samples = samples;
    kind_.seed = this->model().seed().value;
    kind_.plans = Access::shared_program(this->model());
    kind_.memory = {batch_.data(),
                    judge_.memory(),
                    Access::executor(pass_).memory(),
                    Access::buffers_before(pass_).data(),
                    Access::state(this->model()).buffers.data(),
                    this->model().parameters().data(),
                    this->model().gradients().data()};
    return kind_;
  }

  void send_rules(StepRules& outbox) {
    M& model = this->model();
    StepRules* home = ledger_->rules_on_device();
    kind_.updates.clear();
    outbox.max_norm = descent_.max_norm();
    std::size_t count = 0;
    for (const ParameterGroups::UpdateGroup& update_group : descent_.update_groups()) {
      const std::size_t before = kind_.updates.size();
      needs_outcome_ |= descent_.consult(update_group, [&]<class Rule>(const Rule& rule,
                                                                       auto*... state) {
        static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= sizeof(StepRules::Rule),
                      "on a GPU, an optimiser's rule must be plain data of at most 256 bytes");
        static_assert(sizeof...(state) <= 6, "on a GPU, a rule takes at most 6 arrays of state");
        if (kind_.updates.size() > before) fail("an optimiser's update may call apply only once");
        std::memcpy(&outbox.rules[count], &rule, sizeof(Rule));
        if constexpr (NumberedRule<Rule>) {
          kind_.updates.push_back(
              {.launch = Update<D, T>::template correct<Rule>, .rule = &home->rules[count]});
        }
        for (const auto [begin, end] : update_group.ranges) {
          kind_.updates.push_back(
              {.launch = Update<D, T>::template launcher<Rule>(
                   std::make_index_sequence<2 + sizeof...(state)>{}),
               .rule = &home->rules[count],
               .size = end - begin,
               .arrays = {model.parameters().data() + begin, model.gradients().data() + begin,
                          (state + begin)...}});
        }
      });
      ++count;
    }
    Time::send(home, &outbox, offsetof(StepRules, rules) + count * sizeof(StepRules::Rule));
  }

  // Copies a batch to where the recordings read it.
  template <concepts::Tensors X, concepts::Tensor Y>
  auto fix(const X& x, const Y& y) {
    const auto place = [&](Workspace& room, bool copying) {
      const auto one = [&]<class Each>(const Each& each) {
        using E = typename Each::Element;
        E* home = room.take<E>(each.size());
        if (copying) Memory<D>::copy(home, each.data(), sizeof(E) * to_size(each.size()));
        return ViewOn<Each, D>{home, each.extent(0)};
      };
      return std::pair{unpack(x, [&](const auto&... each) { return pack(one(each)...); }), one(y)};
    };
    Workspace counting;
    place(counting, false);
    batch_.reserve(counting.used());
    Workspace room{batch_.data()};
    return place(room, true);
  }

  void enqueue(const concepts::Tensors auto& x, const concepts::Tensor auto& y) {
    const auto queue = Queue<D>::current();
    M& model = this->model();
    StepData* step = ledger_->on_device();
    Storage<D>& buffers = Access::state(model).buffers;
    Access::forward_into(model, pass_, x, ShardContext{});
    try {
      judge_.enqueue(pass_.output(), y, &step->score);
      model.zero_grad();
      model.backward(pass_, judge_.gradient(y.extent(0)));
      const auto gradients = std::as_const(model).gradients();
      Reduction<D>::along(queue, Lines{.length = gradients.size()}, NormReducer<T>{}, &step->norm,
                          gradients.data());
      for_each_position(
          queue, 1,
          ConcludeStep<T>{step, ledger_->rules_on_device(), Access::executor(pass_).fault()});
      for_each(queue, static_cast<Index>(buffers.bytes() / sizeof(std::int64_t)),
               RevertIfBlocked{step}, buffers.template as<std::int64_t>(),
               Access::buffers_before(pass_).template as<std::int64_t>());
      for (const Update<D, T>& update : kind_.updates) update.launch(update, step);
    } catch (...) {
      Access::revert(model, pass_);
      throw;
    }
  }

  // A user's layer may allocate or wait, which a recording cannot.
  static bool all_built_in(const std::vector<OpNode>& steps) {
    return std::all_of(steps.begin(), steps.end(),
                       [](const OpNode& step) { return step.layer->built_in; });
  }

  bool recordable_ = all_built_in(Access::plans(this->model()).graph.nodes);
  std::shared_ptr<StepQueue<D>> ledger_ = std::make_shared<StepQueue<D>>();
  bool needs_outcome_ = false;  // the next rule depends on whether the last step made an update
  Storage<D> batch_;
  Kind kind_;  // of the present step
  CudaGraphCache<D, Kind> repertoire_;
};

// A user's loss returns its sum to the host, and a policy needs the host in the middle of a step.
template <concepts::Model M, Objective L, concepts::Optimizer O, class Link>
struct BestStepper {
  using Type = Stepper<M, L, O, std::remove_reference_t<decltype(std::declval<Link&>().sharing())>>;
};
template <concepts::Model M, Objective L, concepts::Optimizer O>
  requires Asynchronous<typename M::Device> && ScoredOnDevice<L> && one_loss_each<M, L>
struct BestStepper<M, L, O, LocalLink> {
  using Type = CudaGraphStepper<M, L, O>;
};

}  // namespace lamina::inline LAMINA_ISA::detail
