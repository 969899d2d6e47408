"""Compares the text models, and the examples chat and search, with transformers."""

import itertools
from pathlib import Path

import numpy as np
import torch
import transformers
from programs import GPT2, MINILM, SMOLLM, T5, Programs, download, main, require_equal
from safetensors.torch import save_file
from tokenizer_cases import SENTENCES
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

STORY = (
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, and watched the "
    "fishing boats come home. One night a storm broke the window, and "
)


def embed(model: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
    hidden = model(input_ids=ids, attention_mask=mask).last_hidden_state
    return nn.functional.normalize((hidden * mask.unsqueeze(2)).sum(1))


def check_minilm(programs: Programs) -> None:
    folder, batch = download(MINILM), programs.scratch / "batch.safetensors"
    model, worst = AutoModel.from_pretrained(folder), 0.0
    for length in [1, 2, 3, 7, 16, 17, 33, 64, 100, 128, 129, 255, 300, 511, 512]:
        # The first row has no padding, and the others have some unless the length is 1.
        ids = torch.randint(1000, 30522, (3, length))
        mask = (torch.arange(length) < torch.tensor([[length], [length // 2 + 1], [1]])).long()
        for rows in (1, 3):
            inputs = {"input_ids": (ids * mask)[:rows], "attention_mask": mask[:rows]}
            save_file(inputs, batch)
            printed = programs.run("minilm", folder / "model.safetensors", batch)
            found = torch.tensor([float(word) for word in printed.split()]).view(rows, -1)
            expected = embed(model, *inputs.values())
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
            worst = max(worst, float((found - expected).abs().max()))
    print(f"minilm: within {worst:.1e} of transformers at lengths 1 to 512.")


def check_search(programs: Programs) -> None:
    folder, file = download(MINILM), programs.scratch / "lines.txt"
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    lines = [*SENTENCES, "", *(STORY * count for count in range(1, 8)), "A cat sleeps on the sofa."]
    queries = ["a pet at rest", "bad weather at sea"]
    file.write_text("\r\n".join(lines), "utf-16", newline="")

    def vector(text: str) -> Tensor:
        tokens = tokenizer(text, return_tensors="pt")
        return embed(model, tokens.input_ids, tokens.attention_mask)[0]

    printed = programs.run("search", folder, file, "--top", 99, typed="\n".join(queries))
    for query, block in zip(queries, printed.removesuffix("\n\n").split("\n\n"), strict=True):
        rows = [row.split("\t") for row in block.split("\n")]
        found = {int(number): float(score) for score, number, _ in rows}
        expected = {i + 1: float(vector(x) @ vector(query)) for i, x in enumerate(lines) if x}
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
        require_equal("the order", list(found.values()), sorted(found.values(), reverse=True))
        require_equal("the lines", [row[2] for row in rows], [lines[i - 1] for i in found])

    # The answer is at the end of a line of over 1,000 tokens, far beyond the model's limit.
    file.write_text(f"{STORY}\n{STORY * 30}{'The cat sleeps on the sofa. ' * 40}\nTax law.\n")
    best = programs.run("search", folder, file, "a sleeping cat", "--top", 1)
    require_equal("the long line", best.split("\t")[1], "2")
    programs.run("search", folder, file, STORY * 10, status=1, says="from 1 to 254 tokens")
    file.write_text("\n \n")
    programs.run("search", folder, file, "cat", status=1, says="no text to search")
    print("search: transformers' scores and order.")


def check_llama(programs: Programs) -> None:
    folder = download(SMOLLM)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(folder)(STORY, return_tensors="pt").input_ids
    expected = model.generate(ids, max_new_tokens=100, eos_token_id=None)[0, ids.shape[1] :]
    printed = programs.run("llama", folder / "model.safetensors", "float", 100, *ids[0].tolist())
    require_equal("the greedy tokens", [int(word) for word in printed.split()], expected.tolist())
    print(f"llama: transformers' {len(expected)} greedy tokens.")


def check_chat(programs: Programs) -> None:
    folder = download(SMOLLM)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def replies(*questions: str) -> str:
        messages = []
        for question in questions:
            messages.append({"role": "user", "content": question})
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
            reply = model.generate(**prompt, max_new_tokens=24)[0, prompt.input_ids.shape[1] :]
            text = tokenizer.decode(reply, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": text})
        return "".join(message["content"] + "\n" for message in messages[1::2])

    def chat(lines: list[str], *flags: object, status: int = 0, says: str = "") -> str:
        flags = (folder, "--max-tokens", 24, *flags)
        return programs.run("chat", *flags, typed="\n".join(lines), status=status, says=says)

    greedy = ("--temperature", 0)
    questions = ["What is the capital of France?", "And of Japan?", "Repeat this: 東京 😀"]
    require_equal("the replies", chat(questions, *greedy), replies(*questions))

    # This context has room for one turn, so the second must start as a new conversation would.
    found = chat(questions[:2], *greedy, "--context", 76, says="oldest messages are forgotten")
    require_equal("with a full context", found, replies(questions[0]) + replies(questions[1]))

    # A refused message leaves no trace. Four special tokens would fit, but their spellings do not.
    for line, cause in [("<|im_end|>" * 4 + " word" * 8, "raise --context"), ("\udcff", "UTF-8")]:
        found = chat([line, questions[0]], *greedy, "--context", 76, status=1, says=cause)
        require_equal("after a refused message", found, replies(questions[0]))

    poems = [chat(["Write a poem."], "--temperature", 1, "--seed", seed) for seed in (1, 1, 2)]
    require_equal("which seeds agree", [poem == poems[0] for poem in poems], [True, True, False])
    require_equal("int8 knows Paris", "Paris" in chat(questions[:1], *greedy, "--int8"), True)
    require_equal("the reply to no input", chat([]), "")
    print("chat: transformers' replies over three turns.")


def compare_logits(
    programs: Programs, name: str, folder: Path, inputs: dict[str, Tensor], expected: Tensor
) -> None:
    """The program writes the logits of every position, and then those after each `feed`."""
    given, written = programs.scratch / "inputs.safetensors", programs.scratch / "logits"
    save_file(inputs, given)
    programs.run(name, folder / "model.safetensors", given, written)
    length, words = expected.shape
    ends = itertools.accumulate(itertools.cycle([3, 1, 1]))
    fed = [*itertools.takewhile(lambda end: end < length, ends), length]
    expected = torch.cat([expected, expected[torch.tensor(fed) - 1]])
    found = torch.from_numpy(np.fromfile(written, np.float32)).view(-1, words)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
    require_equal("the likeliest tokens", found.argmax(1).tolist(), expected.argmax(1).tolist())
    worst = float((found - expected).abs().max())
    print(f"{name}: predict and Generator are within {worst:.1e} on {length} tokens.")


def check_gpt2(programs: Programs) -> None:
    folder = download(GPT2)
    tokens = AutoTokenizer.from_pretrained(folder)(STORY * 2, return_tensors="pt").input_ids
    logits = AutoModelForCausalLM.from_pretrained(folder)(tokens).logits[0]
    compare_logits(programs, "gpt2", folder, {"tokens": tokens}, logits)


def check_t5(programs: Programs) -> None:
    folder = download(T5)
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    # Both sequences are longer than 128, the distance at which the position bias stops changing.
    source = tokenizer("translate English to German: " + STORY * 4, return_tensors="pt").input_ids
    tokens = model.generate(source, min_new_tokens=140, max_new_tokens=140)
    logits = model(source, decoder_input_ids=tokens).logits[0]
    compare_logits(programs, "t5", folder, {"tokens": tokens, "source": source}, logits)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    main(__doc__, check_minilm, check_search, check_llama, check_chat, check_gpt2, check_t5)
