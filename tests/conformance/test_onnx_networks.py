"""Real ONNX files against ONNX Runtime. Those of the Hugging Face hub are downloaded."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from onnx_models import assert_same, peer

import tenun.onnx

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def keep_models_on_tenun(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")


def sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def assert_file_agrees(file: Path, feeds: list[dict], atol: float) -> None:
    ours, theirs = tenun.onnx.InferenceSession(file), peer(file)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed), atol)


def test_sentence_encoder():
    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert_file_agrees(
        file, [sentences(*shape) for shape in [(1, 7), (3, 33), (1, 128), (8, 16), (2, 512), (1, 7)]], 1e-5
    )


def test_quantized_sentence_encoder():
    # A last bit can move one activation to its next code, and then all later layers by their quantization noise. So
    # each stretch between two quantizations is compared on the peer's own codes.
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    quantizers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    codes = [node.output[0] for node in quantizers]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in codes)
    theirs = peer(model)
    for node, name, output in zip(quantizers, codes, model.graph.output[1:], strict=True):
        node.output[0] = output.name = f"own {name}"
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None))
    ours = tenun.onnx.InferenceSession(model.SerializeToString())
    for feed in (sentences(1, 7), sentences(3, 33), sentences(1, 128)):
        expected, *expected_codes = theirs.run(None, feed)
        actual, *actual_codes = ours.run(None, feed | dict(zip(codes, expected_codes, strict=True)))
        assert_same([actual], [expected], 2e-6)
        steps = np.concatenate(
            [np.abs(a.astype(int) - b).ravel() for a, b in zip(actual_codes, expected_codes, strict=True)]
        )
        assert (steps.max() <= 1, steps.mean() < 1e-4) == (True, True)


def test_voice():
    file = Path(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    phonemes = [np.random.default_rng(length).integers(3, 100, (1, length)) for length in (21, 40)]
    feeds = [{"input": x, "input_lengths": np.int64([x.size]), "scales": np.float32([0, 1, 0])} for x in phonemes]
    assert_file_agrees(file, feeds, 5e-5)


def test_kokoro():
    # It goes on from the phases of a spectrogram, which magnify rounding until the peer differs from itself by half.
    # So the parts before and after the phases are compared apart, each on the peer's own input.
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    [transform] = [node for node in model.graph.node if node.op_type == "STFT"]
    signal, spectrogram = transform.input[0], transform.output[0]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (signal, spectrogram))
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feed = {"input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": style, "speed": np.float32([1])}
    wave, *inner = peer(model).run(None, feed)

    transform.input[0] = "given signal"
    transform.output[0] = model.graph.output[2].name = "own spectrogram"
    for name in ("given signal", spectrogram):
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    given = {"given signal": inner[0], spectrogram: inner[1]}
    results = tenun.onnx.InferenceSession(model.SerializeToString()).run(None, feed | given)
    # The signal is the sine of a long sum, on which the peer's levels of optimisation differ by 1e-3.
    for actual, expected, tolerance in zip(results, [wave, *inner], [1e-3, 3e-3, 1e-5], strict=True):
        assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def export(name: str, file: Path, dynamo: bool) -> list[dict]:
    torch.manual_seed(0)
    options = {"weights_backbone": None} if "_mobilenet" in name else {}
    model = torchvision.models.get_model(name, **options)
    images = torch.randn(3, 3, 96, 96) if name != "vit_b_32" else torch.randn(3, 3, 224, 224)
    # Without statistics that fit them, random weights let the signal die out.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
        for parameter in module.parameters(recurse=False):
            if not parameter.any():
                torch.nn.init.normal_(parameter, std=0.05)
    with torch.no_grad():
        model(images)
    batch = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model.eval(), (images[:2],), file, input_names=["x"], dynamo=dynamo, verbose=False, **batch)
    return [{"x": images[:1].numpy()}, {"x": images.numpy()}]


@pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])
@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "mobilenet_v3_small",
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
        "convnext_tiny",
        "vit_b_32",
        "lraspp_mobilenet_v3_large",
    ],
)
def test_torchvision(tmp_path, name, dynamo):
    assert_file_agrees(tmp_path / "m.onnx", export(name, tmp_path / "m.onnx", dynamo), 5e-5)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator], ids=str)
def test_statically_quantized_network(tmp_path, form):
    feeds = export("squeezenet1_1", tmp_path / "m.onnx", dynamo=False)

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self, rest=iter(feeds)):  # noqa: B008
            return next(rest, None)

    kinds = ["Conv", "Relu", "MaxPool"]
    file = tmp_path / "q.onnx"
    quantization.quantize_static(
        tmp_path / "m.onnx", file, Calibration(), form, kinds, per_channel=True, reduce_range=True
    )
    # The result is a mean of codes, of which a few may differ by one.
    assert_file_agrees(file, feeds, 1e-2)
