"""Unchanged programs that import ONNX Runtime, on Tenun against the same programs without it.

The weights of rembg and insightface are not on the Hugging Face hub, so they get random networks of the same form.
"""

import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnx_library_jobs
import pytest
import torch
from ctranslate2.converters import TransformersConverter
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

RUN = ["-m", "tenun", "run"]


def finish(arguments, folder, fallback="error"):
    variables = os.environ | {"TENUN_FALLBACK": fallback, "REMBG_HOME": str(folder), "ORT_DISABLE_TELEMETRY": "1"}
    run = subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr


def block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.PReLU(outputs))


class Saliency(nn.Module):
    """Like U2-Net, it pools, dilates, resizes and joins, and gives a mask at each of its scales."""

    def __init__(self):
        super().__init__()
        self.first, self.inner, self.last = block(3, 16), block(16, 16, dilation=2), block(32, 1)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.inner(nn.functional.max_pool2d(fine, 2, ceil_mode=True))
        resized = nn.functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return self.last(torch.cat([fine, resized], 1)).sigmoid(), resized[:, :1].sigmoid()


class Detector(nn.Module):
    """Like SCRFD, it gives scores, boxes and five landmarks for two anchors, at strides of 8, 16 and 32."""

    def __init__(self):
        super().__init__()
        first = nn.Sequential(block(3, 16, 2), block(16, 16, 2), block(16, 16, 2))
        self.stages = nn.ModuleList([first, block(16, 16, 2), block(16, 16, 2)])
        self.heads = nn.ModuleList(nn.Conv2d(16, 2 * width, 3, padding=1) for width in (1, 4, 10))

    def forward(self, x):
        levels = [x := stage(x) for stage in self.stages]
        scores, boxes, points = (
            [head(level).permute(0, 2, 3, 1).reshape(-1, head.out_channels // 2) for level in levels]
            for head in self.heads
        )
        face = torch.tensor([-1, -1, 1, -1, 0, 0, -1, 1, 1, 1.0])
        return *(s.sigmoid() for s in scores), *(b.abs() + 2 for b in boxes), *(p / 8 + face for p in points)


def export(model, shape, file, open_axes):
    torch.onnx.export(
        model.eval(), (torch.zeros(shape),), file, input_names=["x"], dynamic_axes={"x": open_axes}, dynamo=False
    )


def make_speech(folder):
    voice, config = onnx_library_jobs.load_voice()
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        voice.synthesize_wav(onnx_library_jobs.SENTENCE, file, config)


def make_whisper(folder):
    make_speech(folder)
    TransformersConverter("openai/whisper-tiny", copy_files=["tokenizer.json"]).convert(str(folder / "whisper"))


def make_saliency(folder):
    export(Saliency(), (1, 3, 320, 320), folder / "saliency.onnx", {})


def make_faces(folder):
    (folder / "faces").mkdir()
    export(Detector(), (1, 3, 64, 64), folder / "faces/detector.onnx", {2: "height", 3: "width"})
    layers = [block(3, 16, 2), *(block(16, 16, 2) for _ in range(3)), nn.Flatten(), nn.Linear(16 * 7 * 7, 512)]
    export(nn.Sequential(*layers), (1, 3, 112, 112), folder / "faces/recognizer.onnx", {0: "batch"})


# For each job: what makes its inputs, and the error of its floats as a share of the largest.
JOBS = {
    "silero_vad": (make_speech, 1e-4),
    "faster_whisper": (make_whisper, 1e-4),
    "rapidocr": (None, 1e-4),
    "fastembed": (None, 1e-5),
    "piper": (None, 1e-3),
    "rembg": (make_saliency, 1.5 / 255),  # A byte may round the other way.
    "insightface": (make_faces, 1e-3),  # So may one of the aligned face.
}


@pytest.mark.parametrize("job", JOBS)
def test_a_library_gives_the_same_results(tmp_path, job):
    make_inputs, tolerance = JOBS[job]
    torch.manual_seed(0)
    if make_inputs:
        make_inputs(tmp_path)
    finish([onnx_library_jobs.__file__, job, "plain.npz"], tmp_path)
    assert "tenun run: ran on" in finish([*RUN, onnx_library_jobs.__file__, job, "tenun.npz"], tmp_path)
    actual = np.load(tmp_path / "tenun.npz")
    for name, expected in np.load(tmp_path / "plain.npz").items():
        assert expected.size > 0, name
        if expected.dtype.kind == "f":
            atol = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual[name], expected, rtol=0, atol=atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], expected, err_msg=name, strict=True)
        if name == "text":
            assert "brown fox" in " ".join(expected)


ENCODER = """
import sys, numpy as np, onnxruntime
tokens = np.arange(2000, 2024).reshape(2, 12)
feed = {"input_ids": tokens, "attention_mask": np.int64(tokens % 12 < 10), "token_type_ids": 0 * tokens}
np.save(sys.argv[2], onnxruntime.InferenceSession(sys.argv[1]).run(None, feed)[0])
"""
OPTIMIZER = """
import sys
from onnxruntime.transformers import optimizer
optimizer.optimize_model(sys.argv[1], "bert", num_heads=12, hidden_size=384).save_model_to_file("m.onnx")
"""
FOREST = """
import numpy as np, onnxruntime, skl2onnx
from sklearn.ensemble import RandomForestClassifier
x = np.float32(np.random.default_rng(0).normal(size=(60, 4)))
forest = RandomForestClassifier(5, random_state=0).fit(x, x[:, 0] > 0)
labels, chances = onnxruntime.InferenceSession(skl2onnx.to_onnx(forest, x[:1]).SerializeToString()).run(None, {"X": x})
assert (labels == forest.predict(x)).all() and isinstance(chances[0], dict)
"""


def start(folder, way, program):
    """The arguments of a Python that runs the program on Tenun."""
    (folder / "program.py").write_text(f"import tenun.auto{program}" if way == "auto" else program)
    return ["program.py"] if way == "auto" else [*RUN, "program.py"]


def assert_encoders_agree(folder, way, file, tolerance):
    finish(["-c", ENCODER, file, "plain.npy"], folder)
    assert ": ran on" in finish([*start(folder, way, ENCODER), file, "tenun.npy"], folder)
    expected, actual = np.load(folder / "plain.npy"), np.load(folder / "tenun.npy")
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.fixture
def encoder():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@pytest.mark.parametrize("way", ["auto", "run"])
def test_a_sentence_encoder(tmp_path, encoder, way):
    assert_encoders_agree(tmp_path, way, encoder, 1e-5)


def test_the_optimiser_works_under_tenun_and_its_model_runs_there(tmp_path, encoder):
    finish([*start(tmp_path, "run", OPTIMIZER), encoder], tmp_path, fallback="warn")
    assert any(node.domain == "com.microsoft" for node in onnx.load(tmp_path / "m.onnx").graph.node)
    assert_encoders_agree(tmp_path, "run", "m.onnx", 1e-4)


def test_an_encoder_in_four_bits(tmp_path, encoder):
    quantizer = MatMulNBitsQuantizer(onnx.load(encoder), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(tmp_path / "m.onnx"))
    assert_encoders_agree(tmp_path, "auto", "m.onnx", 1e-3)


@pytest.mark.parametrize("way", ["auto", "run"])
def test_a_random_forest_goes_to_onnx_runtime(tmp_path, way):
    messages = finish(start(tmp_path, way, FOREST), tmp_path, fallback="warn")
    assert "TreeEnsembleClassifier" in messages
    assert "onnxruntime.run (1)" in messages
