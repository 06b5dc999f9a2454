"""A tiny decoder with the ports of optimum's distilgpt2, and what onnxruntime generates with one.

generate.py write model.onnx
generate.py run model.onnx COUNT TOKEN...
"""

import sys

import numpy as np
import onnx
import onnxruntime

LAYERS, HEADS, DEPTH, WORDS, POSITIONS = 2, 3, 8, 1000, 64
WIDTH = HEADS * DEPTH
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ["key", "value"]]

START = """
    words = Gather(word_table, input_ids)
    places = Gather(place_table, position_ids)
    x0 = Add(words, places)
    total = Shape<start=1>(attention_mask)
    length = Squeeze(total)
    keys = Range(zero, length, one)
    queries = Unsqueeze(position_ids, query_axes)
    is_earlier = LessOrEqual(keys, queries)
    mask = Unsqueeze(attention_mask, mask_axes)
    is_token = Equal(mask, one)
    is_seen = And(is_earlier, is_token)
"""
PROJECTION = """
    {it}_flat = MatMul(normal{n}, {it}_weights)
    {it}_split = Reshape({it}_flat, by_head)
    {it} = Transpose<perm=[0, 2, 1, 3]>({it}_split)
"""
ATTENTION = """
    "present.{n}.key" = Concat<axis=2>("past_key_values.{n}.key", key{n})
    "present.{n}.value" = Concat<axis=2>("past_key_values.{n}.value", value{n})
    turned{n} = Transpose<perm=[0, 1, 3, 2]>("present.{n}.key")
    scores{n} = MatMul(query{n}, turned{n})
    masked{n} = Where(is_seen, scores{n}, lowest)
    shares{n} = Softmax(masked{n})
    heads{n} = MatMul(shares{n}, "present.{n}.value")
    rows{n} = Transpose<perm=[0, 2, 1, 3]>(heads{n})
    joined{n} = Reshape(rows{n}, by_row)
    x{next} = Add(x{n}, joined{n})
"""


def write(path):
    random = np.random.default_rng(1)

    def weights(*shape):
        return random.normal(0, 0.3, shape).astype(np.float32)

    constants = {
        "word_table": weights(WORDS, WIDTH),
        "place_table": weights(POSITIONS, WIDTH),
        "head": weights(WIDTH, WORDS),
        "gain": np.ones(WIDTH, np.float32),
        "lowest": np.finfo(np.float32).min,
        "zero": 0,
        "one": 1,
        "query_axes": [1, 3],
        "mask_axes": [1, 2],
        "by_head": [0, 0, HEADS, DEPTH],
        "by_row": [0, 0, WIDTH],
    }
    body = START
    for n in range(LAYERS):
        body += f"normal{n} = LayerNormalization(x{n}, gain)"
        for it in [f"query{n}", f"key{n}", f"value{n}"]:
            constants[f"{it}_weights"] = weights(WIDTH, WIDTH)
            body += PROJECTION.format(it=it, n=n)
        body += ATTENTION.format(n=n, next=n + 1)
    cache = f"float[batch_size, {HEADS}, {{}}, {DEPTH}]"
    total = '"past_sequence_length + sequence_length"'
    inputs = [
        "int64[batch_size, sequence_length] input_ids",
        *(
            cache.format("past_sequence_length") + f' "past_key_values.{it}"'
            for it in CACHES
        ),
        f"int64[batch_size, {total}] attention_mask",
        "int64[batch_size, sequence_length] position_ids",
    ]
    outputs = [f"float[batch_size, sequence_length, {WORDS}] logits"]
    outputs += [cache.format(total) + f' "present.{it}"' for it in CACHES]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
            {body}
            logits = MatMul(x{LAYERS}, head)
        }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in constants.items()
    )
    onnx.save(model, path)


def run(path, count, *prompt):
    """Gives the whole text in each step, so that no cache plays a part."""
    session = onnxruntime.InferenceSession(path)
    tokens = [int(token) for token in prompt]
    feed = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past")
    }
    for _ in range(int(count)):
        feed["input_ids"] = np.array([tokens])
        feed["attention_mask"] = np.ones_like(feed["input_ids"])
        feed["position_ids"] = np.arange(len(tokens))[None]
        tokens.append(session.run(["logits"], feed)[0][0, -1].argmax())
    print(*tokens[len(prompt) :])


if __name__ == "__main__":
    {"write": write, "run": run}[sys.argv[1]](*sys.argv[2:])
