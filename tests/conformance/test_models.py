"""Pretrained models and torchvision's classifiers give the CPU's answers, with no fallback."""

import copy

import pytest
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

import tenun.torch  # noqa: F401

SENTENCES = ["The weaver sat down at her loom, and", "A short one."]


@pytest.fixture(autouse=True)
def seeded_and_native(monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    torch.manual_seed(0)


def on_both(function, model: nn.Module, inputs: dict[str, Tensor]):
    """What `function` gives on Tenun and on the CPU, each with a copy of the model."""

    def run(device: str):
        moved = {name: x.to(device) for name, x in inputs.items()}
        return tree_map_only(Tensor, lambda y: y.detach().cpu(), function(copy.deepcopy(model).to(device), moved))

    return run("tenun"), run("cpu")


def assert_near(actual: Tensor, expected: Tensor) -> None:
    assert (actual - expected).norm() <= 1e-4 * expected.norm()


def tokens(name: str, sentences: list[str]) -> dict[str, Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(sentences, return_tensors="pt", padding=len(sentences) > 1))


def test_resnet():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    assert_near(*on_both(lambda model, inputs: model(**inputs), model, {"x": torch.randn(2, 3, 224, 224)}))


def test_vision_transformer():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
    assert_near(*on_both(lambda model, inputs: model(**inputs).logits, model, inputs))


def test_distilbert_and_three_steps_of_fine_tuning():
    def fine_tune(model, inputs):
        optimizer, logits = torch.optim.AdamW(model.parameters(), lr=5e-5), []
        for _ in range(3):
            optimizer.zero_grad()
            result = model.train()(**inputs)
            result.loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            logits.append(result.logits)
        return torch.stack([*logits, model.eval()(**inputs).logits])

    name = "distilbert/distilbert-base-uncased"
    no_dropout = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, **no_dropout)
    assert_near(*on_both(fine_tune, model, tokens(name, SENTENCES) | {"labels": torch.tensor([0, 1])}))


GENERATORS = {
    "distilbert/distilgpt2": (transformers.AutoModelForCausalLM, lambda name: tokens(name, SENTENCES[:1])),
    "google-t5/t5-small": (
        transformers.AutoModelForSeq2SeqLM,
        lambda name: tokens(name, [f"translate English to German: {sentence}" for sentence in SENTENCES]),
    ),
    "openai/whisper-tiny": (
        transformers.AutoModelForSpeechSeq2Seq,
        lambda name: {"input_features": torch.randn(1, 80, 3000) / 2},
    ),
}


@pytest.mark.parametrize("name", GENERATORS)
def test_greedy_generation(name):
    def generate(model, inputs):
        return model.generate(**inputs, do_sample=False, min_new_tokens=8, max_new_tokens=8)

    kind, make_inputs = GENERATORS[name]
    torch.testing.assert_close(*on_both(generate, kind.from_pretrained(name), make_inputs(name)))


PLAIN_HEAD = {"aux_logits": False, "init_weights": False}
# The least member of each family, the side of its images, and its options.
CLASSIFIERS = {
    "alexnet": (64, {}),
    "convnext_tiny": (64, {}),
    "densenet121": (64, {}),
    "efficientnet_b0": (64, {}),
    "efficientnet_v2_s": (64, {}),
    "googlenet": (64, {"init_weights": False}),
    "inception_v3": (107, PLAIN_HEAD),
    "maxvit_t": (224, {}),
    "mnasnet0_5": (64, {}),
    "mobilenet_v2": (64, {}),
    "mobilenet_v3_small": (64, {}),
    "regnet_y_400mf": (64, {}),
    "resnet18": (64, {}),
    "resnext50_32x4d": (64, {}),
    "shufflenet_v2_x0_5": (64, {}),
    "squeezenet1_1": (64, {}),
    "swin_t": (64, {}),
    "swin_v2_t": (64, {}),
    "vgg11_bn": (32, {}),
    "vit_b_32": (64, {"image_size": 64}),
    "wide_resnet50_2": (64, {}),
}


def before_each_rectifier(model: nn.Module, function) -> nn.Module:
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.register_forward_pre_hook(lambda _, inputs: function(*inputs))
    return model


def tipping(signs: list[Tensor]):
    """Gives each input in turn these signs. They may differ from its own only where it is zero but for rounding."""

    def tip(x: Tensor) -> Tensor:
        tipped = x.detach() * ((x > 0) != signs.pop(0))
        assert tipped.abs().max() <= 1e-3 * x.std()
        return x - 2 * tipped

    return tip


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_training_step_of_a_classifier(name):
    def step(model, inputs):
        signs = []
        before_each_rectifier(model, lambda x: signs.append(x > 0))
        before = nn.utils.parameters_to_vector(model.parameters()).detach()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        logits = model(inputs["images"])
        logits = logits if isinstance(logits, Tensor) else sum(logits)
        nn.functional.cross_entropy(logits, inputs["labels"]).backward()
        optimizer.step()
        return logits, nn.utils.parameters_to_vector(model.parameters()) - before, signs

    side, options = CLASSIFIERS[name]
    model = torchvision.models.get_model(name, num_classes=10, **options)
    for module in model.modules():
        if isinstance(module, nn.Dropout | torchvision.ops.StochasticDepth):
            module.p = 0.0  # The devices draw differently.
        if isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
    inputs = {"images": torch.randn(2, 3, side, side), "labels": torch.tensor([3, 7])}

    def errors(results):
        """Against a step in float64 whose rectifiers decide as they did."""
        *ours, signs = results
        precise = before_each_rectifier(copy.deepcopy(model).double(), tipping(signs))
        *exact, _ = step(precise, inputs | {"images": inputs["images"].double()})
        return [(value - truth).norm() / truth.norm() for value, truth in zip(ours, exact, strict=True)]

    # Batch norm magnifies rounding, so the measure is the CPU's own error. The floor is for the other kinks, such as
    # max pooling's, where rounding changes gradients by a step.
    for ours, theirs, floor in zip(*map(errors, on_both(step, model, inputs)), (1e-5, 1e-2), strict=True):
        assert ours <= 4 * theirs + floor
