// Erases the type of a data set, so that the loops which read one are compiled only once.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/data/dataset.hpp"
#include "lamina/data/raw_batch.hpp"
#include "lamina/train/matching.hpp"

namespace lamina::inline LAMINA_ISA {

template <concepts::StaticShape S>
class ImageFolder;

namespace detail {

// The file of an image folder that a sample comes from.
struct SampleFile {
  std::filesystem::path path;
  std::string_view class_name;
};

// A data set as the training loop sees it.
class DataSource {
 public:
  DataSource(const RawBatch& its_layout, bool may_prefetch, bool with_targets)
      : layout(its_layout), prefetch(may_prefetch), keeps_targets(with_targets) {}
  DataSource(const DataSource&) = delete;
  DataSource& operator=(const DataSource&) = delete;
  virtual ~DataSource() = default;

  virtual Index size() const = 0;

  // Gives a model each list of the data set's names (of columns and classes) that it lacks.
  virtual void offer_names(DataNames& model) const = 0;

  // Makes later reads put the columns and classes in the order of a model's names. Throws if a name
  // is unknown, missing or ambiguous.
  virtual void match(const DataNames& model) = 0;

  // Reads the samples with these indices into `buffer`, and returns them.
  RawBatch read(std::span<const Index> indices, const ReadContext& context,
                BatchBuffer<Cpu>& buffer) const {
    const RawBatch batch = buffer.arrange(std::ssize(indices), layout);
    // A data set need not write the zeros of a sparse sample.
    buffer.zero();
    read_rows(indices, context, batch);
    if (!keeps_targets) buffer.drop_targets();
    return buffer.batch();
  }

  // Fills in `file` and returns true if the samples come from an image folder.
  virtual bool find_file(Index index, SampleFile& file) const = 0;

  // This gives the row size and the element type of each tensor of a sample.
  RawBatch layout;
  // This is true if samples may be read on a background thread.
  bool prefetch;
  // If this is false, the batches have no targets, and the names of targets are ignored.
  bool keeps_targets;

 private:
  virtual void read_rows(std::span<const Index> indices, const ReadContext& context,
                         const RawBatch& batch) const = 0;
};

template <class Data>
inline constexpr bool is_image_folder = false;
template <class S>
inline constexpr bool is_image_folder<ImageFolder<S>> = true;

// Looks through any subsets and augmentations for an image folder.
template <class Data>
bool find_sample_file([[maybe_unused]] const Data& data, [[maybe_unused]] Index index,
                      [[maybe_unused]] SampleFile& file) {
  if constexpr (is_image_folder<Data>) {
    file = SampleFile{data.path(index), data.classes()[to_size(data.label(index))]};
    return true;
  } else if constexpr (wraps_dataset<Data>) {
    if constexpr (requires { data.indices(); }) index = data.indices()[to_size(index)];
    return find_sample_file(SourceReader::wrapped(data), index, file);
  } else {
    return false;
  }
}

// Converts between the raw and the typed form of a sample's inputs, or of its targets. `Fields` is
// a `List` of `Of`s.
template <class Fields, class = std::make_index_sequence<Fields::size>>
struct RawFields;

template <class... F, std::size_t... N>
struct RawFields<List<F...>, std::index_sequence<N...>> {
  static constexpr std::array<RawTensor, sizeof...(F)> layout{
      row_layout<typename F::Element>(F::Shape::size)...};

  // Returns a view of one row, or a tuple of views if there are several tensors.
  static auto row([[maybe_unused]] RawTensors tensors, [[maybe_unused]] Index number) {
    return pack(View<typename F::Shape, Cpu, typename F::Element>{
        tensors[N].template as<typename F::Element>() + number * F::Shape::size}...);
  }
};

// The `DataSource` of a data set, which must outlive it. Tensors that the data set describes by a
// bare shape have elements of the type T.
template <concepts::Dataset Data, concepts::Scalar T>
class DatasetSource final : public DataSource {
  using InputFields = RawFields<TypedList<typename Parts<typename Data::Input>::Fields, T>>;
  using TargetFields = RawFields<TypedList<FieldsIn<typename Data::Target>, T>>;

 public:
  explicit DatasetSource(const Data& data, bool with_targets = true)
      : DataSource(RawBatch{InputFields::layout, TargetFields::layout}, prefetches<Data>,
                   with_targets),
        matched_(data) {}

  Index size() const override { return matched_.size(); }

  void offer_names([[maybe_unused]] DataNames& model) const override {
    if constexpr (HasNames<Data>) adopt_names(model, relevant(names_of_data(matched_.dataset())));
  }

  void match([[maybe_unused]] const DataNames& model) override {
    if constexpr (HasNames<Data>) matched_.match(relevant(model));
  }

  bool find_file(Index index, SampleFile& file) const override {
    return find_sample_file(matched_.dataset(), index, file);
  }

 private:
  DataNames relevant(DataNames names) const {
    if (!keeps_targets) {
      names.classes.clear();
      names.label_columns.clear();
    }
    return names;
  }

  void read_rows(std::span<const Index> indices, const ReadContext& context,
                 const RawBatch& batch) const override {
    for (Index row = 0; row < std::ssize(indices); ++row) {
      auto input = InputFields::row(batch.inputs, row);
      auto target = TargetFields::row(batch.targets, row);
      matched_.read(Sample<decltype(input), decltype(target)>{
          indices[to_size(row)], input, target, context.training, context.seed, context.epoch});
    }
  }

  Matched<Data> matched_;
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
