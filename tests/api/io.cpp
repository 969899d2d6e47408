// The public names of io/: weights, readers of data sets, pictures and TensorBoard's files.
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <lamina/lamina.hpp>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace api::io_names {

using namespace lamina;

using Path = std::filesystem::path;
using Names = std::vector<std::string>;
using Class = Of<std::int64_t, Shape<>>;
using Picture = Shape<3, 32, 32>;

void weights(Model<Linear<2>, Shape<4>>& model, const Path& path, std::ostream& out) {
  save(std::as_const(model), path);
  const SaveOptions noted{.metadata = {{"classes", "cat,dog"}}};
  static_assert(std::same_as<decltype(noted.metadata), std::map<std::string, std::string>>);
  save(model, path, noted);
  const LoadOptions options{.strict = false,
                            .skip_mismatched = true,
                            .skip = {"fc", "*.bias"},
                            .rename = {{"module", ""}},
                            .rename_with = [](const std::string& name) { return name + "_"; }};
  static_assert(std::same_as<decltype(options.skip), Names>);
  static_assert(
      std::same_as<decltype(options.rename), std::vector<std::pair<std::string, std::string>>>);
  static_assert(
      std::same_as<decltype(options.rename_with), std::function<std::string(std::string)>>);

  load(model, path);
  const LoadReport report = load(model, path, options);
  static_assert(std::same_as<decltype(out << report), std::ostream&>);
  for (const Names& names : {report.loaded, report.skipped, report.missing, report.unexpected}) {
    out << names.size();
  }
  static_assert(std::same_as<decltype(report.mismatched), std::vector<LoadReport::Mismatch>>);
  const LoadReport::Mismatch mismatch{.name = "fc.bias", .in_file = {1000}, .in_model = {10}};
  static_assert(std::same_as<decltype(mismatch.name), std::string>);
  static_assert(std::same_as<decltype(mismatch.in_file), std::vector<Index>>);
  static_assert(std::same_as<decltype(mismatch.in_model), std::vector<Index>>);
}

void tensors(const Path& path, std::string_view name) {
  const SafeTensorsFile file{path};
  static_assert(std::same_as<decltype(file.names()), Names>);
  static_assert(std::same_as<decltype(file.contains(name)), bool>);
  static_assert(std::same_as<decltype(file.shape(name)), std::vector<Index>>);
  static_assert(std::same_as<decltype(file.metadata()), std::map<std::string, std::string>>);
  const auto labels = file.get<Labels>(name);
  const auto row = load_npy<Tensor<Shape<4>>>(path);
  static_assert(std::same_as<decltype(labels), const Labels>);
  static_assert(std::same_as<decltype(row), const Tensor<Shape<4>>>);
  save_npy(labels, path);
  save_npy(row.view(), path);
#if defined(LAMINA_WITH_CUDA)
  using Remote = Tensor<Shape<4>, Cuda>;
  save_npy(file.get<Remote>(name), path);
  save_npy(load_npy<Remote>(path), path);
#endif
}

void text_files(const Path& path) {
  const std::function<std::string(const Path&, const TextOptions&)> read = load_text;
  static_assert(std::same_as<decltype(load_text(path)), std::string>);
}

void encodings(const Path& path) {
  load_text(path, TextOptions{.encoding = "Shift_JIS"});
  load_csv<Shape<4>>(path, CsvOptions{.check_totals = true, .encoding = "Windows-1251"});
}

static_assert(!Cifar100Options{}.coarse);

void image_sets(const Path& folder) {
  [[maybe_unused]] const TrainAndTest<ByteDataset<Shape<1, 28, 28>>> digits = load_mnist(folder);
  const std::vector<TrainAndTest<ByteDataset<Picture>>> sets{
      load_mnist<Picture>(folder), load_cifar10(folder), load_cifar100(folder),
      load_cifar100(folder, Cifar100Options{.coarse = true})};
}

void tables(const Path& path, const Names& names, std::string_view name) {
  const CsvOptions options{.label = "species",
                           .inputs = names,
                           .skip = {"id", 3, -1, name, names[0]},
                           .classes = names,
                           .header = true,
                           .separator = ';',
                           .decimal = ',',
                           .first_line = 2,
                           .check_totals = false};
  static_assert(std::same_as<decltype(options.classes), Names>);
  static_assert(std::same_as<decltype(options.header), std::optional<bool>>);

  using Table = CsvDataset<Shape<4>>;
  static_assert(std::same_as<Table::Input, Shape<4>> && std::same_as<Table::Target, Class>);
  static_assert(!Table::prefetch && std::copyable<Table>);
  const std::vector<Table> tables{load_csv<Shape<4>>(path), load_csv<Shape<4>>(path, options),
                                  load_csv<Shape<4>>(path, {.label = 0, .skip = name})};
  const Table& table = tables[0];
  static_assert(std::same_as<decltype(table.size()), Index>);
  static_assert(std::same_as<decltype(table.inputs()), const Batch<Shape<4>>&>);
  static_assert(std::same_as<decltype(table.targets()), const Labels&>);
  static_assert(std::same_as<decltype(table.columns()), const Names&>);
  static_assert(std::same_as<decltype(table.classes()), const Names&>);

  using Doubles = Of<double, Shape<4>>;
  const CsvDataset<Doubles, Shape<2>> regression =
      load_csv<Doubles, Shape<2>>(path, {.label = {0, 1}});
  static_assert(std::same_as<decltype(regression.inputs()), const Batch<Shape<4>, Cpu, double>&>);
  static_assert(std::same_as<decltype(regression.targets()), const Batch<Shape<2>>&>);
}

void tables_without_labels(const Path& path, const Names& names) {
  const auto rows = load_csv_inputs<Shape<4>>(path);
  const auto doubles = load_csv_inputs<Of<double, Shape<4>>>(path, {.inputs = names});
  static_assert(std::same_as<decltype(rows), const Batch<Shape<4>>>);
  static_assert(std::same_as<decltype(doubles), const Batch<Shape<4>, Cpu, double>>);
}

void tables_for_a_model(const Path& path, const Model<Linear<2>, Shape<4>>& model,
                        const CsvDataset<Shape<4>>& table) {
  const auto rows = load_csv_inputs(path, model);
  const auto bare = load_csv_inputs(path, model, {.header = false});
  static_assert(std::same_as<decltype(rows), const Batch<Shape<4>>>);
  static_assert(std::same_as<decltype(bare), const Batch<Shape<4>>>);
  static_assert(std::same_as<decltype(table.label_columns()), const Names&>);

  const auto part = subset(table, {0});
  static_assert(std::same_as<decltype(part.columns()), const Names&>);
  static_assert(std::same_as<decltype(part.classes()), const Names&>);
  static_assert(std::same_as<decltype(part.label_columns()), const Names&>);
  const auto all = to_tensors(part, model);
  static_assert(std::same_as<decltype(all.inputs), Batch<Shape<4>>>);
}

// A user's data set may pass its samples on to one of these.
template <concepts::Dataset Data>
struct Wrapper {
  using Input = typename Data::Input;
  using Target = typename Data::Target;

  Data inner;

  Index size() const { return inner.size(); }
  void read(const auto& sample) const { inner.read(sample); }
};

void wrapped(const CsvDataset<Shape<4>>& table, const ImageFolder<Picture>& album) {
  to_tensors(Wrapper<CsvDataset<Shape<4>>>{table});
  to_tensors(Wrapper<ImageFolder<Picture>>{album});
}

static_assert(!ResizeOptions{}.stretch && !ResizeOptions{}.bicubic &&
              ResizeOptions{}.crop_fraction == 1);

// These compile without LAMINA_WITH_STB too, and then throw.
void images(const Path& path, const Names& names) {
  const ResizeOptions resize{.stretch = true, .bicubic = true, .crop_fraction = 0.875};
  const std::vector<Tensor<Picture>> photographs{load_image<Picture>(path),
                                                 load_image<Picture>(path, resize)};

  using Album = ImageFolder<Picture>;
  static_assert(std::same_as<Album::Input, Picture> && std::same_as<Album::Target, Class>);
  static_assert(std::copyable<Album>);
  const std::vector<Album> albums{
      load_image_folder<Picture>(path),
      load_image_folder<Picture>(path, ImageFolderOptions{.classes = names, .resize = resize})};
  static_assert(std::same_as<decltype(albums[0].size()), Index>);
  static_assert(std::same_as<decltype(albums[0].classes()), const Names&>);
  static_assert(std::same_as<decltype(albums[0].path(0)), Path>);
  static_assert(std::same_as<decltype(albums[0].label(0)), Index>);
}

static_assert(GridOptions{}.columns == 0 && GridOptions{}.zoom == 0 && !GridOptions{}.scale_each);

void pictures(const Path& path, const Batch<Picture>& batch, const std::vector<double>& values) {
  const Series series{.name = "loss", .y = values, .x = values};
  const Chart chart{
      .title = "Cost", .x_label = "epoch", .y_label = "nats", .series = {series}, .log_y = true};
  static_assert(std::same_as<decltype(chart.series), std::vector<Series>>);
  save_chart(chart, path);
  save_image_grid(batch[0], path);
  save_image_grid(batch, path, GridOptions{.columns = 8, .zoom = 2, .scale_each = true});
}

static_assert(std::same_as<decltype(SummaryOptions::purge_step), std::optional<Index>>);
static_assert(!SummaryOptions{}.purge_step);

void summaries(const Path& folder, std::string_view tag, const Batch<Picture>& batch, Index step) {
  SummaryWriter fresh{folder};
  SummaryWriter writer{folder, SummaryOptions{.purge_step = step}};
  writer.add_scalar(tag, 0.5, step);
  writer.add_histogram(tag, batch, step);
  writer.flush();
  fresh = std::move(writer);
}

}  // namespace api::io_names
