"""The Python of the manual, and the examples on tiny models."""

import doctest
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import EXAMPLES, MASKED_SUM, ROOT, command, model, whole, write_decoder
from tokenizers import Tokenizer, models, pre_tokenizers


def blocks(page, language):
    found = re.findall(
        f"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S
    )
    assert found
    return "\n".join(found)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    return tmp_path


def test_the_readme(checkout):
    text = "f (float[n, 768] x) => (float[n, 768] y) { y = Neg(x) }"
    (checkout / "model.onnx").write_bytes(model(text))
    names = {}
    exec(blocks("README.md", "python"), names)
    assert [names[it][0, 0] for it in "cdy"] == [768, 769, -1]


def test_the_manual(checkout):
    (checkout / "model.onnx").write_bytes(model(MASKED_SUM))
    command("hopt", "build", "model.onnx", "-o", "libmodel.so", check=True)
    text = blocks("docs/python.md", "pycon").replace("time=10", "trials=3")
    test = doctest.DocTestParser().get_doctest(text, {}, "python.md", None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


def write_tokenizer(folder):
    """Its words are the numbers of its tokens."""
    tokenizer = Tokenizer(models.WordLevel({str(it): it for it in range(1000)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def printed(script, *arguments):
    return subprocess.check_output(
        [sys.executable, script, *map(str, arguments)], text=True
    )


def test_text_is_generated_as_onnxruntime_does(tmp_path):
    write_tokenizer(tmp_path)
    path = write_decoder(tmp_path / "model.onnx")
    expected = printed(
        ROOT / "test/mlir/onnx/Inputs/generate.py", "run", path, 12, 5, 81, 7
    )
    found = printed(EXAMPLES / "generate.py", tmp_path, "5 81 7", "--tokens", 12)
    assert found == f"5 81 7 {expected}"


def test_sentences_are_ranked_without_their_padding(tmp_path):
    write_tokenizer(tmp_path)
    ports = ", ".join(
        f"int64[b, t] {it}" for it in ["input_ids", "attention_mask", "token_type_ids"]
    )
    text = f"""f ({ports}) => (float[b, t, 8] last_hidden_state) {{
        last_hidden_state = Gather(table, input_ids)
    }}"""
    encoder, table = onnx.load_from_string(model(text)), whole(1000, 8)
    encoder.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    (tmp_path / "onnx").mkdir()
    onnx.save(encoder, tmp_path / "onnx/model.onnx")
    found = printed(
        EXAMPLES / "embeddings.py", "--folder", tmp_path, "3 4", "9", "4 3 3 4"
    )
    query, other = table[3] + table[4], table[9]
    cosine = query @ other / np.linalg.norm(query) / np.linalg.norm(other)
    assert found == f" 1.000  4 3 3 4\n{cosine:6.3f}  9\n"
