# Checks the examples' tokeniser against Hugging Face's stored results, and checks that it refuses by
# name what it does not support.
# usage: cmake -D PROGRAM=check_tokenizer -D FIXTURES=FOLDER -D SCRATCH=FOLDER -P run_tokenizer.cmake
cmake_minimum_required(VERSION 3.21)

foreach(name word_piece word_piece_cased byte_pairs byte_pairs_unsplit)
  execute_process(COMMAND "${PROGRAM}" "${FIXTURES}/${name}.json" "${FIXTURES}/${name}.jsonl"
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()

function(expect_error cause tokenizer case)
  file(WRITE "${SCRATCH}/tokenizer.json" "${tokenizer}")
  file(WRITE "${SCRATCH}/cases.jsonl" "${case}")
  execute_process(COMMAND "${PROGRAM}" "${SCRATCH}/tokenizer.json" "${SCRATCH}/cases.jsonl"
                  RESULT_VARIABLE status ERROR_VARIABLE errors)
  if(NOT status STREQUAL 1 OR NOT errors MATCHES "${cause}")
    message(SEND_ERROR "Expected an error about \"${cause}\", but got ${status}: ${errors}")
  endif()
endfunction()

# usage: expect_refusal(CAUSE KEY... VALUE)
file(READ "${FIXTURES}/byte_pairs.json" original)
function(expect_refusal cause)
  string(JSON changed SET "${original}" ${ARGN})
  expect_error("tokenizer.json: .*${cause}" "${changed}" "")
endfunction()

expect_refusal("the model Unigram" model type [["Unigram"]])
expect_refusal("byte_fallback of BPE" model byte_fallback true)
expect_refusal("dropout of BPE" model dropout 0.1)
expect_refusal("the token id -1" model vocab a -1)
expect_refusal("no token \"nowhere\"" model merges 0 [["a nowhere"]])
expect_refusal("the normalizer NFKC" normalizer [[{"type": "NFKC"}]])
expect_refusal("the pre_tokenizer Split" pre_tokenizer pretokenizers 0 type [["Split"]])
expect_refusal("BPE without the pre_tokenizer ByteLevel" pre_tokenizer null)
expect_refusal("the post_processor RobertaProcessing" post_processor [[{"type": "RobertaProcessing"}]])
expect_refusal("the decoder Metaspace" decoder type [["Metaspace"]])
expect_refusal("lstrip of the added token <.im_start" added_tokens 0 lstrip true)
expect_error("tokenizer.json: .*parse error" "{" "")
expect_error("no token 9999" "${original}" [[{"tokens": [9999]}]])
