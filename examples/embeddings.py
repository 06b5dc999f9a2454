"""Ranks sentences by how near their meaning is to a query's, with all-MiniLM-L6-v2.

    pip install 'tokenizers<1' huggingface_hub
    python embeddings.py "How do I cook rice?" "Boil it for ten minutes." "The train is late."

It downloads the model from Hugging Face, unless --folder has tokenizer.json and onnx/model.onnx.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import hopt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
# The model was trained on no more than this.
MAX_TOKENS = 256


def embed(folder: Path, sentences: list[str]) -> NDArray[np.float32]:
    """Returns a vector of length 1 for each sentence."""
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encoded = tokenizer.encode_batch(sentences)
    mask = np.array([each.attention_mask for each in encoded])
    feed = {
        "input_ids": np.array([each.ids for each in encoded]),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    session = hopt.InferenceSession(folder / MODEL)
    (states,) = session.run(["last_hidden_state"], feed)
    # The padding is left out of each sentence's sum.
    sums = hopt.einsum("stw,st->sw", states, mask.astype(np.float32))
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--folder", type=Path)
    flags = parser.parse_args()
    folder = flags.folder or snapshot_download(
        REPOSITORY, allow_patterns=[MODEL, TOKENIZER]
    )
    vectors = embed(Path(folder), [flags.query, *flags.sentences])
    similarities = hopt.matmul(vectors[1:], vectors[0])
    for at in np.argsort(-similarities):
        print(f"{similarities[at]:6.3f}  {flags.sentences[at]}")


if __name__ == "__main__":
    main()
