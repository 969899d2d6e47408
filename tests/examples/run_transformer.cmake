# Checks how PROGRAM, the transformer example, reads a text, and that it beats the bigrams.
cmake_minimum_required(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/expect.cmake")

expect(1 "error: [^\n]*nowhere[^\n]*--data" "${PROGRAM}" --data nowhere)
expect(1 "error: --temperature" "${PROGRAM}" --temperature 0)

# The text is random words, whose characters have one to four bytes. Bigrams cannot spell them.
set(words "añeja " "jañe " "ej€a " "e𝄞ja " "€€aj " "ñaja " "aje𝄞 " "eaea ")
string(RANDOM LENGTH 4000 ALPHABET 01234567 RANDOM_SEED 1 text)
foreach(number RANGE 7)
  list(GET words ${number} word)
  string(REPLACE ${number} "${word}" text "${text}")
endforeach()
file(WRITE "${SCRATCH}/texts/words" "${text}")
file(CREATE_LINK words "${SCRATCH}/texts/link" SYMBOLIC)

expect(0 "bytes to train on" "${PROGRAM}" --data texts --epochs 6 --batch-size 4)
string(LENGTH "${text}" bytes)
if(NOT output MATCHES "^([0-9]+) bytes" OR CMAKE_MATCH_1 GREATER bytes)
  message(FATAL_ERROR "The link should add nothing to the text.")
endif()
string(REGEX MATCH "\ntest: loss ([0-9.]+)" ignored "${output}")
set(loss "${CMAKE_MATCH_1}")
if(NOT output MATCHES "\nbigram test: loss ([0-9.]+)\n" OR NOT loss LESS CMAKE_MATCH_1)
  message(FATAL_ERROR "The transformer's loss should be below the bigrams'.")
endif()

# Even a model that has hardly learnt, and draws any byte, writes only whole characters.
expect(0 "bigram test" "${PROGRAM}" --data texts --epochs 1 --temperature 3 --length 300)
if(NOT output MATCHES "bigram test: loss [0-9.]+\n\n([aej \n]|ñ|€|𝄞)+$")
  message(FATAL_ERROR "The sample should have only the text's own characters.")
endif()

# If a text is there twice, even with other line ends, all that is held out is also trained on.
math(EXPR gap "2560 + 640 - ${bytes} % 2560")
string(REPEAT "\n" ${gap} blank)
string(REPLACE " " "\n" again "${text}")
file(WRITE "${SCRATCH}/twice" "${text}${blank}${again}")
expect(1 "error: [^\n]*too repetitive" "${PROGRAM}" --data twice)
expect(1 "error: [^\n]*too short" "${PROGRAM}" --data texts --limit 1000)
