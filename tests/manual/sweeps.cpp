// The code of docs/sweeps.md.
#include <iostream>
#include <lamina/lamina.hpp>
#include <string>

namespace manual::sweeps {
using namespace lamina;

Metrics train(int hidden, double dropout, const std::string& code);

void alone() {
  const SweepGrid grid{
      {"hidden", {1000, 3000}}, {"dropout", {0, 0.1, 0.5}}, {"code", {"relu", "tanh"}}};

  const auto experiment = [&](const SweepSettings& settings) -> SweepResults {
    const Metrics metrics = train(settings.get<int>("hidden"), settings.get<double>("dropout"),
                                  settings.get<std::string>("code"));
    return {{"accuracy", metrics.accuracy}, {"loss", metrics.loss}};
  };

  for (const SweepRow& row : sweep(grid, "results.csv", experiment)) {
    if (row.failed) continue;  // row.error says why
    std::cout << row.settings.get<int>("hidden") << ' ' << row.results.at("loss") << '\n';
  }
}

#if defined(LAMINA_WITH_MPI)
auto on_ranks(const SweepGrid& grid, SweepResults (&experiment)(const SweepSettings&)) {
  const MpiWorld world;
  const auto rows = sweep(world, grid, "results.csv", experiment);
  return rows.size();
}
#endif

}  // namespace manual::sweeps
