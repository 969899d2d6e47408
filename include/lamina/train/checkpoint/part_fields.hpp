// Lets the checkpoint code save a trainer's optimiser and loss without knowing their types. Every
// key here is part of the file format.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>

#include "lamina/io/checkpoint/record.hpp"
#include "lamina/losses/several.hpp"
#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The functions that write and read the members of an optimiser and a loss. They are not virtual
// functions of those parts, since every program would then compile them.
struct PartFields {
  std::string_view optimizer_name{};
  // `settings` is the address of a value of the optimiser's type.
  void (*write_optimizer)(const RecordWriter& keep, const std::string& key,
                          void* settings) = nullptr;
  void (*read_optimizer)(const RecordReader& keep, const std::string& key,
                         void* settings) = nullptr;
  const void* loss = nullptr;
  void (*write_loss)(const RecordWriter& keep, const void* loss) = nullptr;

  // These two let one function serve both for saving and for restoring.
  void keep_optimizer(const RecordWriter& keep, const std::string& key, void* settings) const {
    write_optimizer(keep, key, settings);
  }
  void keep_optimizer(const RecordReader& keep, const std::string& key, void* settings) const {
    read_optimizer(keep, key, settings);
  }
};

// Saves or restores an optimiser's learning rate, and any settings that its `fields` lists.
template <concepts::Optimizer O, class Keep>
void optimizer_fields(const Keep& keep, const std::string& key, void* settings) {
  O& optimizer = *static_cast<O*>(settings);
  keep(key + "/lr", optimizer.lr);
  if constexpr (HasFields<O>) keep(key, optimizer);
}

// Writes a loss's name and settings. For a weighted sum of losses, it writes each term and its
// weight.
template <class Loss>
void describe_loss(const RecordWriter& keep, const std::string& key, const Loss& loss) {
  if constexpr (is_loss_list<Loss>) {
    std::size_t number = 0;
    const auto one = [&](const auto& term) {
      describe_loss(keep, text(key, ' ', number), term.loss);
      keep(text(key, ' ', number++, "/factor"), term.weight);
    };
    std::apply([&](const auto&... terms) { (one(terms), ...); }, LossTerms::of(loss));
  } else {
    keep(key, name_of<Loss>("your own"));
    if constexpr (HasFields<Loss>) keep(key, loss);
  }
}

template <class Loss>
void describe_erased_loss(const RecordWriter& keep, const void* loss) {
  describe_loss(keep, "loss", *static_cast<const Loss*>(loss));
}

// Returns the functions that a run needs in order to save as much as `What` says, and leaves the
// others null. The loss must outlive the result.
template <concepts::Optimizer O, Saved What, Objective L>
PartFields part_fields([[maybe_unused]] const L& loss) {
  PartFields fields;
  if constexpr (What != Saved::nothing) {
    fields.optimizer_name = name_of<O>("your own");
    fields.write_optimizer = &optimizer_fields<O, RecordWriter>;
    fields.loss = &loss;
    fields.write_loss = &describe_erased_loss<L>;
  }
  if constexpr (What == Saved::state) fields.read_optimizer = &optimizer_fields<O, RecordReader>;
  return fields;
}

}  // namespace lamina::inline LAMINA_ISA::detail
