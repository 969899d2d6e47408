"""Compares the examples' tokeniser with Hugging Face's, on the published models' own files."""

import unicodedata

from programs import GPT2, MINILM, SMOLLM, T5, WHISPER, Programs, download, main
from tokenizer_cases import varied_lines, write_cases
from tokenizers import Tokenizer

MEGABYTE = 1 << 20


def every_character() -> list[str]:
    """Puts each character between letters and between digits.

    Python 3.12 knows the characters of Unicode 15, as Debian 12's ICU does.
    """
    characters = [
        character
        for character in map(chr, range(0xF0000))
        if unicodedata.category(character) not in ("Cn", "Cs")
    ]
    words = [f"a{character}b 1{character}2" for character in characters]
    return [" ".join(words[i : i + 100]) for i in range(0, len(words), 100)]


def long_lines() -> list[str]:
    units = ["a", " ", "7", "the", "語", "\u0301\u0323", "<|"]
    return [unit * (MEGABYTE // len(unit.encode())) + "x" for unit in units]


def check_agreement(programs: Programs) -> None:
    cases = programs.scratch / "cases.jsonl"
    for model in (MINILM, SMOLLM, WHISPER, GPT2):
        file = download(model) / "tokenizer.json"
        tokenizer = Tokenizer.from_file(str(file))
        texts = varied_lines(tokenizer, 3000)
        # The other two have nothing that these do not.
        if model in (MINILM, SMOLLM):
            texts += every_character() + long_lines()
        write_cases(tokenizer, texts, 1000, cases)
        print(model, programs.run("check_tokenizer", file, cases), end="")


def check_refusal(programs: Programs) -> None:
    file = download(T5) / "tokenizer.json"
    programs.run("check_tokenizer", file, file, status=1, says="not support the model Unigram")


if __name__ == "__main__":
    main(__doc__, check_agreement, check_refusal)
