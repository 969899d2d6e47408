// The public names of distributed/.
#include <chrono>
#include <concepts>
#include <filesystem>
#include <lamina/lamina.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace api::distributed_names {

using namespace lamina;

using Network = Model<Sequential<Flatten, Linear<3>>, Shape<1, 4, 4>>;
template <class Policy>
using TrainerWith = Trainer<Network, CrossEntropyLoss, SGD, Policy>;

template <class T, class Member>
void is(const Member& /*member*/) {
  static_assert(std::same_as<T, Member>);
}

// policy.hpp
void alone(Network& model) {
  static_assert(std::same_as<TrainerWith<SingleProcess>, Trainer<Network, CrossEntropyLoss, SGD>>);
  is<TrainerWith<SingleProcess>>(Trainer{model, CrossEntropyLoss{}, SGD{}, SingleProcess{}});
}

// sweep_grid.hpp and sweep.hpp
static_assert(std::same_as<SweepGrid, std::vector<SweepAxis>>);
static_assert(std::same_as<SweepResults, std::map<std::string, double>>);
static_assert(SweepOptions{}.progress);

SweepResults experiment(const SweepSettings& settings) {
  is<int>(settings.get<int>("hidden"));
  is<double>(settings.get<double>("lr"));
  is<std::string>(settings.get<std::string>("code"));
  return {{"loss", 0.5}};
}

void sweeps(const std::filesystem::path& file, const std::vector<double>& rates) {
  SweepAxis hidden{.name = "hidden", .values = {1, 2}};
  is<std::string>(hidden.name);
  hidden.values.emplace_back(3);
  const SweepGrid grid{hidden, {"lr", {rates.begin(), rates.end()}}, {"code", {"a", "b", "c"}}};
  is<std::vector<SweepRow>>(sweep(grid, file, experiment));
  is<std::vector<SweepRow>>(sweep(grid, file, experiment, SweepOptions{.progress = false}));

  const SweepRow row{.settings = {}, .results = {}, .failed = true, .error = "why"};
  is<SweepSettings>(row.settings);
  is<SweepResults>(row.results);
  is<bool>(row.failed);
  is<std::string>(row.error);
}

#if defined(LAMINA_WITH_MPI)
static_assert(MpiAverageOptions{}.bucket_bytes == 1 << 20 && !MpiAverageOptions{}.compress &&
              !MpiAverageOptions{}.sync_batch_norm);
static_assert(MpiAverageOptions{}.nccl);
static_assert(!MpiParameterServerOptions{}.staleness);

void together(Network& model, MPI_Comm ranks, const SweepGrid& grid) {
  const MpiWorld world;
  const MpiWorld some{ranks};
  const MpiWorldOptions waiting{.timeout = std::chrono::minutes{5}};
  is<std::chrono::duration<double>>(waiting.timeout);
  is<MpiWorld>(MpiWorld{waiting});
  is<MpiWorld>(MpiWorld{ranks, waiting});
  is<int>(world.rank());
  is<int>(world.size());
  world.barrier();

  const MpiAverageOptions averaging{.bucket_bytes = 1, .compress = true, .sync_batch_norm = true};
  is<MpiAverage>(MpiAverage{some, averaging});
  is<TrainerWith<MpiAverage>>(Trainer{model, CrossEntropyLoss{}, SGD{}, MpiAverage{world}});

  const MpiParameterServerOptions serving{.staleness = 4};
  is<std::optional<Index>>(serving.staleness);
  is<MpiParameterServer>(MpiParameterServer{some, serving});
  is<TrainerWith<MpiParameterServer>>(
      Trainer{model, CrossEntropyLoss{}, SGD{}, MpiParameterServer{world}});

  is<std::vector<SweepRow>>(sweep(world, grid, "results.csv", experiment));
  is<std::vector<SweepRow>>(sweep(world, grid, "results.csv", experiment, SweepOptions{}));
}
#endif

}  // namespace api::distributed_names
