import os
import types

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import MASKED_SUM, Producer, command, model, whole, write_decoder
from numpy.testing import assert_allclose, assert_array_equal

import hopt

TWO_OUTPUTS = """two (float[n, 3] x, int64[m] picks) => (float[n, 3] twice, float[m, 3] picked) {
    twice = Add(x, x)
    picked = Gather(x, picks)
}"""
X, PICKS = whole(4, 3), np.array([3, 0])
FEED = {"x": X, "picks": PICKS}


def build(source, library, *flags):
    path = library.with_name("given.onnx")
    path.write_bytes(source)
    built = command("hopt", "build", path, "-o", library, *flags)
    assert built.returncode == 0, built.stderr
    return library


@pytest.fixture(scope="module", params=["compiled", "loaded"])
def two(request, tmp_path_factory):
    if request.param == "compiled":
        return hopt.InferenceSession(model(TWO_OUTPUTS))
    library = tmp_path_factory.mktemp("library") / "libtwo.so"
    return hopt.load(build(model(TWO_OUTPUTS), library, "--threads", 2), threads=2)


@pytest.fixture(scope="module")
def decoder_file(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder") / "model.onnx")


@pytest.fixture(scope="module")
def decoder(decoder_file):
    return hopt.InferenceSession(decoder_file)


def test_outputs_come_as_they_are_named(two):
    twice, picked = two.run(None, FEED)
    assert_array_equal(twice, 2 * X, strict=True)
    assert_array_equal(picked, X[PICKS], strict=True)
    found = two.run(["picked", "twice", "picked"], types.MappingProxyType(FEED))
    assert [len(it) for it in found] == [2, 4, 2]
    assert [(it.name, it.type, it.shape) for it in two.get_inputs()] == [
        ("x", "tensor(float)", ["n", 3]),
        ("picks", "tensor(int64)", ["m"]),
    ]


def test_views_producers_and_lists_are_inputs(two):
    feed = {"x": Producer(whole(6, 9).T[::-1, ::2]), "picks": [8, 1, 1]}
    assert_array_equal(two.run(["picked"], feed)[0], feed["x"].array[[8, 1, 1]])


def test_out_is_written_in_place(two):
    dense, room = np.zeros_like(X), np.zeros((3, 5), np.float32)
    twice, picked = two.run(None, FEED, out={"twice": dense})
    assert twice is dense
    assert_array_equal(dense, 2 * X)
    two.run(["picked"], FEED, out=room.T[::3])
    assert_array_equal(room.T, [picked[0], [0] * 3, [0] * 3, picked[1], [0] * 3])


@pytest.mark.parametrize(
    "names, feed, out, kind, message",
    [
        (
            ["twyce"],
            FEED,
            None,
            ValueError,
            "no output 'twyce'; the outputs are 'twice'",
        ),
        ("twice", FEED, None, TypeError, "output_names must be a list"),
        (None, {"x": X}, None, ValueError, "the input 'picks' is missing"),
        (
            None,
            FEED | {"y": X},
            None,
            ValueError,
            "no input 'y'; the inputs are 'x', 'picks'",
        ),
        (
            None,
            FEED | {"picks": PICKS.astype("u8")},
            None,
            TypeError,
            "of i64, but is of u64",
        ),
        (None, FEED | {"picks": [0.5]}, None, TypeError, "of i64, but is of f64"),
        (
            None,
            FEED | {"x": X.T},
            None,
            ValueError,
            r"shape \[n, 3\], but has \[3, 4\]",
        ),
        (None, FEED | {"x": X[None]}, None, ValueError, r"but has \[1, 4, 3\]"),
        (None, FEED | {"picks": [4]}, None, ValueError, "index"),
        (None, FEED, {"twice": X}, ValueError, "the output 'twice' overlaps 'x'"),
        (
            None,
            FEED,
            {"twice": whole(3, 3)},
            ValueError,
            r"'twice' must have the shape \[4, 3\]",
        ),
        (None, FEED, {"twice": np.broadcast_to(X[0], (4, 3))}, ValueError, "read-only"),
    ],
)
def test_a_call_names_what_is_wrong(two, names, feed, out, kind, message):
    with pytest.raises(kind, match=message):
        two.run(names, feed, out=out)


def test_a_session_is_described_as_onnxruntimes(decoder_file, decoder):
    peer = onnxruntime.InferenceSession(decoder_file)
    assert [repr(it) for it in decoder.get_inputs()] == [
        str(it) for it in peer.get_inputs()
    ]
    assert str(decoder.get_outputs()[0]) == str(peer.get_outputs()[0])


def test_a_session_takes_a_path_bytes_or_a_proto_and_either_options(tmp_path):
    source, options = model(MASKED_SUM), onnxruntime.SessionOptions()
    (tmp_path / "no extension").write_bytes(source)
    options.intra_op_num_threads = 2
    for session in [
        hopt.InferenceSession(
            str(tmp_path / "no extension"), options, ["CPUExecutionProvider"]
        ),
        hopt.InferenceSession(
            bytearray(source), hopt.SessionOptions(intra_op_num_threads=1)
        ),
        hopt.InferenceSession(onnx.load_from_string(source), threads=2),
    ]:
        for batch, length in [(1, 1), (3, 700), (2, 0)]:
            x, mask = whole(batch, length, 2), whole(batch, length, 1)
            assert_array_equal(
                session.run(None, {"x": x, "mask": mask})[0], (x * mask).sum(1)
            )


def test_every_type_goes_in_and_out():
    kinds = {
        "bool": bool,
        "uint8": np.uint8,
        "int16": np.int16,
        "uint64": np.uint64,
        "float16": np.float16,
        "bfloat16": ml_dtypes.bfloat16,
    }
    ports = [", ".join(f"{it}[2, 3] {side}_{it}" for it in kinds) for side in "xy"]
    nodes = "\n".join(f"y_{it} = Transpose<perm=[0, 1]>(x_{it})" for it in kinds)
    session = hopt.InferenceSession(
        model(f"all ({ports[0]}) => ({ports[1]}) {{ {nodes} }}")
    )
    feed = {f"x_{name}": abs(whole(3, 2)).astype(it).T for name, it in kinds.items()}
    for found, given in zip(session.run(None, feed), feed.values(), strict=True):
        assert_array_equal(found, given, strict=True)
    assert [it.type for it in session.get_inputs()] == [f"tensor({it})" for it in kinds]


def test_shapes_that_general_code_refuses_get_code_of_their_own():
    session = hopt.InferenceSession(model(MASKED_SUM), dims={"batch": (1, 4)})
    x, mask = whole(2, 3, 2), whole(2, 1, 1)
    assert_array_equal(session.run(None, {"x": x, "mask": mask})[0], (x * mask).sum(1))
    with pytest.raises(
        ValueError, match=r"must equal mask.shape\[1\].*'mask' \[2, 2, 1\]"
    ):
        session.run(None, {"x": x, "mask": whole(2, 2, 1)})
    with pytest.raises(ValueError, match=r"\(batch\) must be from 1 to 4"):
        session.run(None, {"x": whole(5, 1, 2), "mask": whole(5, 1, 1)})


def test_an_input_that_decides_a_shape_compiles_for_each_value(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(
        model("f (float[n] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }")
    )
    with pytest.warns(
        RuntimeWarning, match=r"the input 'to' decides a shape \(in 'y'\)"
    ):
        session = hopt.InferenceSession(path)
    path.unlink()
    assert session.get_outputs()[0].shape == [None, None]
    for seed, to in enumerate([(2, 3), (3, 2), (2, 3), (4, -1)]):
        x = whole(6 if to[1] > 0 else 8, seed=seed)
        assert_array_equal(
            session.run(None, {"x": x, "to": to})[0], x.reshape(to), strict=True
        )
    with pytest.raises(ValueError, match="Reshape"):
        session.run(None, {"x": whole(6), "to": (4, 4)})


def test_no_code_is_compiled_of_a_file_that_has_changed(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model(MASKED_SUM))
    session = hopt.InferenceSession(path, dims={"batch": 2, "length": [1, 9]})
    assert session.get_inputs()[0].shape == [2, "length", 2]
    path.write_bytes(model(MASKED_SUM.replace("Mul", "PRelu")))
    with pytest.raises(ValueError, match="must equal.*the model's file has changed"):
        session.run(None, {"x": whole(2, 3, 2), "mask": whole(2, 1, 1)})


def test_any_byte_but_zero_is_true():
    text = "f (bool[4] x) => (float[4] y) { y = Cast<to=1>(x) }"
    mask = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert hopt.InferenceSession(model(text)).run(None, {"x": mask})[0].tolist() == [
        0,
        1,
        1,
        1,
    ]


def test_a_producer_from_before_dlpacks_versions_is_an_input(two):
    class Old(Producer):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    assert_array_equal(two.run(["twice"], FEED | {"x": Old(X)})[0], 2 * X)


def test_a_model_is_refused_when_it_is_opened(tmp_path):
    refusals = {
        "NonZero": model("f (float[n] x) => (int64[1, ?] y) { y = NonZero(x) }"),
        "damaged": model(MASKED_SUM)[:60],
    }
    weights = onnx.load_from_string(
        model("f (float[4] x) => (float[4] y) { y = Add(x, w) }")
    )
    weights.graph.initializer.append(onnx.numpy_helper.from_array(whole(4), "w"))
    onnx.save(
        weights, tmp_path / "outer.onnx", save_as_external_data=True, size_threshold=0
    )
    refusals["external data, so give its path"] = (tmp_path / "outer.onnx").read_bytes()
    for message, source in refusals.items():
        with pytest.raises(hopt.CompileError, match=message):
            hopt.InferenceSession(source)
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        hopt.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(
        hopt.CompileError, match="no dimension 'size'; the dimensions are 'batch'"
    ):
        hopt.InferenceSession(model(MASKED_SUM), dims={"size": 1})


def test_a_second_start_comes_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    hopt.InferenceSession(model(TWO_OUTPUTS), disk_cache=False)
    assert not os.listdir(tmp_path)
    hopt.InferenceSession(model(TWO_OUTPUTS))
    kernels = list(tmp_path.glob("hopt/kernels/*"))
    assert kernels
    for kernel in kernels:
        kernel.unlink()
    session = hopt.InferenceSession(model(TWO_OUTPUTS))
    assert not list(tmp_path.glob("hopt/kernels/*"))
    assert_array_equal(session.run(["twice"], FEED)[0], 2 * X)
    assert session.get_inputs()[0].shape == ["n", 3]


def step(tokens, start, end):
    return {
        "input_ids": tokens[:, start:end],
        "attention_mask": np.ones_like(tokens[:, :end]),
        "position_ids": np.broadcast_to(
            np.arange(start, end) % 64, (len(tokens), end - start)
        ),
    }


def without_past(peer, tokens):
    past = np.zeros((len(tokens), 3, 0, 8), np.float32)
    pasts = {it.name: past for it in peer.get_inputs() if it.name.startswith("past")}
    feed = {name: it.copy() for name, it in step(tokens, 0, tokens.shape[1]).items()}
    return peer.run(None, feed | pasts)


def test_a_cache_stays_in_place_grows_and_takes_tokens_back(
    decoder_file, decoder, tmp_path
):
    tokens = np.random.default_rng(1).integers(1000, size=(2, 64))
    logits, key, *_ = without_past(onnxruntime.InferenceSession(decoder_file), tokens)
    library = hopt.load(build(decoder_file.read_bytes(), tmp_path / "libdecoder.so"))
    for session in [decoder, library]:
        cache = session.new_cache()
        for start, end in [
            (0, 5),
            (5, 6),
            (6, 30),
            (20, 21),
            (21, 64),
            (0, 3),
            (3, 64),
        ]:
            cache.truncate(start)
            (found,) = session.run(None, step(tokens, start, end), cache=cache)
            assert len(cache) == end
            assert_allclose(found, logits[:, start:end], atol=2e-4)
        assert_allclose(cache["present.0.key"], key, atol=2e-5)


def test_a_cache_is_kept_by_a_step_that_fails_and_replaced_by_a_past(decoder):
    tokens, cache = np.arange(8)[None], decoder.new_cache(100)
    logits, *presents = decoder.run(
        [it.name for it in decoder.get_outputs()], step(tokens, 0, 8), cache=cache
    )
    cache.truncate(4)
    with pytest.raises(ValueError, match="index"):
        decoder.run(None, step(tokens + 5000, 4, 6), cache=cache)
    with pytest.raises(ValueError, match="must equal"):
        decoder.run(None, step(np.tile(tokens, (2, 1)), 4, 6), cache=cache)
    assert_allclose(
        decoder.run(None, step(tokens, 4, 6), cache=cache)[0], logits[:, 4:6], atol=1e-4
    )

    names = [it.name for it in decoder.get_inputs() if it.name.startswith("past")]
    pasts = {
        name: present[:, :, :2] for name, present in zip(names, presents, strict=True)
    }
    decoder.run(None, step(tokens, 2, 3) | pasts, cache=cache)
    assert_allclose(
        decoder.run(None, step(tokens, 3, 8), cache=cache)[0], logits[:, 3:], atol=1e-4
    )


def test_a_cache_belongs_to_one_decoder(decoder, two):
    with pytest.raises(ValueError, match="the model has no cache"):
        two.new_cache()
    with pytest.raises(ValueError, match="that of another model"):
        two.run(None, FEED, cache=decoder.new_cache())
    with pytest.raises(KeyError, match="logits"):
        decoder.new_cache()["logits"]


def test_a_library_that_is_built_again_is_loaded_anew(tmp_path):
    text, library = (
        "f (float[3] x) => (float[3] y) {{ y = {}(x) }}",
        tmp_path / "libf.so",
    )
    both = [hopt.load(build(model(text.format(it)), library)) for it in ["Neg", "Abs"]]
    x = np.array([-1, 2, -3], np.float32)
    assert [it.run(None, {"x": x})[0].tolist() for it in both] == [
        [1, -2, 3],
        [1, 2, 3],
    ]


def test_only_a_whole_library_of_a_model_is_loaded(tmp_path):
    library = build(model(MASKED_SUM), tmp_path / "libcut.so")
    library.write_bytes(library.read_bytes()[:5000])
    command(
        "hopt",
        "build",
        "--matmul",
        "2x2x2",
        "-o",
        tmp_path / "libproduct.so",
        check=True,
    )
    refusals = {
        "libcut.so": "damaged",
        "given.onnx": "not a shared",
        "libproduct.so": "NAME_describe",
    }
    for name, message in refusals.items():
        with pytest.raises(hopt.CompileError, match=message):
            hopt.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        hopt.load(tmp_path / "libabsent.so")
