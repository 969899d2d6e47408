// Compiled once for each instruction set, with LAMINA_TRAIN as train_baseline or train_native, and
// LAMINA_DESCRIBE likewise.
#include <string>

#include "small_network.hpp"

float train_in_place(SmallModel& model) { return train_on_halves(model); }

float LAMINA_TRAIN() {
  SmallModel model{lamina::Seed{1}};
  return train_in_place(model);
}

// The pointer keeps the call from being inlined, so that the linker has its say.
std::string LAMINA_DESCRIBE() {
  auto* const volatile describe = &lamina::build_info;
  const lamina::BuildInfo info = describe();
  return lamina::detail::text(info.instruction_set, " below ", info.wider_instruction_set);
}
