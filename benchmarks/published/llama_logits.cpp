// Prints the logits that llama.cpp computes after some tokens, since llama-bench prints none.
// llama_cpp_peer.py links this with the library that llama-bench uses.
// usage: llama_logits MODEL.gguf exact|on|off TOKEN...
//
// "on" and "off" choose flash attention, with the usual cache of float16. "exact" has no flash
// attention, and a cache of float32.
#include <llama.h>

#include <cstddef>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "../arguments.hpp"
#include "../timing.hpp"

namespace {

void print_logits(benchmarks::Arguments words) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  const std::string file = words.value();
  llama_model* model = llama_model_load_from_file(file.c_str(), llama_model_default_params());
  if (model == nullptr) throw std::runtime_error("llama.cpp cannot read " + file);

  const std::string mode = words.value();
  llama_context_params options = llama_context_default_params();
  options.n_threads = options.n_threads_batch = 1;
  options.flash_attn_type =
      mode == "on" ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  if (mode == "exact") options.type_k = options.type_v = GGML_TYPE_F32;
  llama_context* context = llama_init_from_model(model, options);

  std::vector<llama_token> tokens;
  while (!words.empty()) tokens.push_back(words.positive<llama_token>());
  const llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()));
  if (context == nullptr || llama_decode(context, batch) != 0) {
    throw std::runtime_error("llama.cpp cannot run " + file);
  }
  const auto count = static_cast<std::size_t>(llama_vocab_n_tokens(llama_model_get_vocab(model)));
  std::cout << benchmarks::json_array(std::span{llama_get_logits_ith(context, -1), count}) << '\n';
}

}  // namespace

int main(int argc, char** argv) { return benchmarks::run_program(print_logits, argc, argv); }
