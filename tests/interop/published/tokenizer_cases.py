"""Writes varied texts with Hugging Face's tokens for them, which check_tokenizer.cpp reads.

usage: python tests/interop/published/tokenizer_cases.py tests/fixtures/tokenizers

As a program, it trains four small tokenisers and writes each with its cases. CI runs on those.
"""

import argparse
import json
import random
from collections.abc import Iterable
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "I'm sure they've said it's John's, but we'll see; DON'T you think he'd go? 'Tis ' so",
    "Größere Äpfel, straße, STRASSE, ẞ, naïve café, smørrebrød, œuvre, Łódź, ǅ",
    "İstanbul ve DİYARBAKIR, Tiếng Việt rất đẹp",
    "ΟΔΥΣΣΕΥΣ και Οδυσσέας, ᾈδης; Съешь же ещё этих мягких булок, Їжак",
    "مَرْحَبًا بالعالم ١٢٣، שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया १२३। বাংলা ভাষা, தமிழ் மொழி, สวัสดีชาวโลก, བོད་ཡིག",
    "你好。世界、𠮷野家 こんにちは ガギグ ｶﾞｷﾞ 안녕하세요 한국어",
    "გამარჯობა Բարեւ ሰላም ᏣᎳᎩ 𐐀𐐨",
    "😀 👩‍👩‍👧‍👦 🇩🇪 👍🏽 ❤️ 1️⃣ 🫠",
    "e\u0301 a\u0323\u0308 o\u0308\u0323 Z\u0351\u036b\u0343a\u0321 x\U0001d16d\u0301\U0001d165",
    "3.14159 1,000,000 2024-02-29 0x1F 1e-5 ½ ² Ⅷ ㊷ $9.99 €5 100% #1 x86_64",
    "if (a<b && c[i]!='\\n') { return x->y; } // ##ing <b>bold</b> a@b.org/?q=1&r=2",
    "“quoted” «words» — dash… ¿qué? ¡sí! § ¶ © ™ ± ∑ ﬁ \u2019s \uff21\uff11",
]
SPACES = [*" \t\n\r\v\f\x85\xa0\u1680\u2003\u2009\u2028\u2029\u202f\u3000", "  ", "\r\n", " \n\n "]
INVISIBLE = "\0\x01\x04\x1b\x1c\x1f\x7f\x9f\xad\u180e\u200b\u200d\u202e\ue000\ufeff\ufffd\U0010ffff"


def varied_lines(tokenizer: Tokenizer, count: int) -> list[str]:
    """Returns the sentences, and then random mixtures of their words with awkward characters."""
    chance = random.Random(0)
    words = " ".join(SENTENCES).split()
    added = [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]

    def fragment() -> str:
        word, token = chance.choice(words), chance.choice(added)
        kinds = {
            word: 20,
            word.upper(): 2,
            word[: chance.randrange(len(word)) + 1]: 2,
            token: 2,
            token.lower(): 0.5,
            token[:-1]: 0.5,
            chance.choice(SPACES) * chance.randint(1, 3): 3,
            chance.choice(INVISIBLE): 2,
            str(chance.getrandbits(30)): 1,
            (word * 101)[: chance.choice([99, 100, 101])]: 0.1,
        }
        return chance.choices(list(kinds), list(kinds.values()))[0] + chance.choice(["", " ", " "])

    lines = ["", " ", "a" * 100, "a" * 101, *SENTENCES, "".join(added[:20])]
    while len(lines) < count:
        lines.append("".join(fragment() for _ in range(chance.randint(1, 12))))
    return lines


def write_cases(tokenizer: Tokenizer, texts: Iterable[str], decodings: int, path: Path) -> None:
    """Writes a case for each text, and `decodings` more that decode random tokens."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    cases = []
    for text in texts:
        tokenizer.encode_special_tokens = True
        plain = tokenizer.encode(text, add_special_tokens=False).ids
        tokenizer.encode_special_tokens = False
        cases.append({"text": text, "tokens": tokenizer.encode(text).ids, "plain_tokens": plain})

    # The lowest ids include the single bytes, which often make invalid UTF-8.
    chance, size = random.Random(1), tokenizer.get_vocab_size()
    for _ in range(decodings):
        ids = range(chance.choice([min(300, size), size]))
        cases.append({"tokens": chance.choices(ids, k=10)})

    with path.open("w", encoding="utf-8") as file:
        for case in cases:
            case["decoded"] = tokenizer.decode(case["tokens"], skip_special_tokens=False)
            case["plain_decoded"] = tokenizer.decode(case["tokens"])
            print(json.dumps(case, ensure_ascii=False, separators=(",", ":")), file=file)


def word_piece(uncased: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(
        clean_text=uncased, handle_chinese_chars=uncased, lowercase=uncased
    )
    tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(cleanup=uncased)
    special = ["[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(vocab_size=600, special_tokens=special)
    tokenizer.train_from_iterator(SENTENCES, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    return tokenizer


def byte_pairs(like_smollm: bool) -> Tokenizer:
    """Like SmolLM2's, the first kind splits off each digit and has no token for some bytes."""
    tokenizer = Tokenizer(models.BPE())
    byte_level = splitters.ByteLevel(add_prefix_space=not like_smollm, use_regex=like_smollm)
    tokenizer.pre_tokenizer = splitters.Sequence([splitters.Digits(like_smollm), byte_level])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=450,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=[] if like_smollm else splitters.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([*SENTENCES, "a" * 30, " \n\n   " * 9], trainer)
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the tokeniser's fixtures.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    for name, tokenizer, count in [
        ("word_piece", word_piece(True), 100),
        ("word_piece_cased", word_piece(False), 40),
        ("byte_pairs", byte_pairs(True), 100),
        ("byte_pairs_unsplit", byte_pairs(False), 40),
    ]:
        tokenizer.add_tokens(["Lazy Dog", "<t>", "<t>>", AddedToken("<É>", normalized=False)])
        tokenizer.save(str(folder / f"{name}.json"), pretty=False)
        write_cases(tokenizer, varied_lines(tokenizer, count), 20, folder / f"{name}.jsonl")


if __name__ == "__main__":
    main()
