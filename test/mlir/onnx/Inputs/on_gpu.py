"""Small models on the device that the argument names, against onnxruntime and `--verify`."""

import subprocess
import sys
import tempfile

import numpy as np
import onnx
from harness import Refused, agree, hopt, input_flags, run
from networks import cnn, transformer, wide

device = f"--device={sys.argv[1]}"
for model, feed in [cnn(), wide(70), transformer()]:
    agree(model, feed, device, "--verify")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        flags = ["--gpu=sm_80", *input_flags(folder, feed)]
        hopt("build", f"{folder}/model.onnx", *flags, "-o", f"{folder}/model.ptx")
        command = ["ptxas", "-arch=sm_80", "--warn-on-spills", "-Werror", "model.ptx"]
        subprocess.run(command, cwd=folder, check=True)

# An index that is out of range stops the run, as it does on a CPU.
try:
    run(model, {**feed, "ids": np.full_like(feed["ids"], 50)}, device)
except Refused as refusal:
    assert "Gather" in str(refusal), refusal
else:
    raise AssertionError("an index past the end was taken")
