"""Continues a text with distilgpt2, by the likeliest token in each step.

    pip install 'tokenizers<1' 'optimum[onnx]'
    optimum-cli export onnx --model distilgpt2 --task text-generation-with-past distilgpt2
    python generate.py distilgpt2 "The capital of France is"

One session reads the prompt and takes each step, and the keys and values stay in its cache.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import hopt


def generate(session: hopt.Model, prompt: list[int], count: int) -> Iterator[int]:
    cache, fresh = session.new_cache(len(prompt) + count), prompt
    for _ in range(count):
        start, end = len(cache), len(cache) + len(fresh)
        feed = {
            "input_ids": np.array([fresh]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        (logits,) = session.run(["logits"], feed, cache=cache)
        fresh = [int(logits[0, -1].argmax())]
        yield fresh[0]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=20)
    flags = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(flags.folder / "tokenizer.json"))
    prompt = tokenizer.encode(flags.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    session = hopt.InferenceSession(flags.folder / "model.onnx", dims={"batch_size": 1})
    print(tokenizer.decode([*prompt, *generate(session, prompt, flags.tokens)]))


if __name__ == "__main__":
    main()
