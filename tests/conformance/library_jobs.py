"""A short job with each library, which leaves the choice of device to the library wherever that can make one.

Each takes the name of the best device, and gives the device that it ran on and some results. None draws random
numbers on the device, since those differ from the CPU's.
"""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SENTENCES = ["A weaver sits at the loom.", "This film was a waste of two hours.", "What a lovely morning it is!"]


def make_classifier():
    x = torch.randn(64, 8)
    loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=16)
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 3)), loader


def load_language_model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    return model, [AutoTokenizer.from_pretrained(name)(text).input_ids[:7] for text in SENTENCES]


def trainer(device):
    from transformers import Trainer, TrainingArguments

    model, sentences = load_language_model()
    steps = {"max_steps": 3, "per_device_train_batch_size": 3, "optim": "sgd", "learning_rate": 0.01}
    arguments = TrainingArguments("out", save_strategy="no", report_to="none", **steps)
    data = [{"input_ids": tokens, "labels": tokens} for tokens in sentences]
    job = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    losses = [job.train().training_loss, job.evaluate()["eval_loss"]]
    return model.device, [losses]


def pipeline(device):
    import transformers

    classify = transformers.pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    answers = classify(SENTENCES, top_k=None, function_to_apply="none")
    return classify.model.device, [[label["score"] for labels in answers for label in labels]]


def accelerate(device):
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=2)
    model, loader = make_classifier()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01), loader)
    for x, labels in loader:
        with accelerator.accumulate(model):
            accelerator.backward(F.cross_entropy(model(x), labels))
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state("state")
    model[0].reset_parameters()
    accelerator.load_state("state")
    return model[0].weight.device, list(model.parameters())


def lightning(device):
    import lightning

    layers, loader = make_classifier()

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = layers

        def training_step(self, batch, index):
            self.trained_on = batch[0].device
            return F.cross_entropy(self.layers(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    first, resumed = (lightning.Trainer(max_epochs=epochs, gradient_clip_val=1, logger=False) for epochs in (1, 2))
    first.fit(model := Classifier(), loader)
    resumed.fit(model, loader, ckpt_path=first.checkpoint_callback.best_model_path)
    return model.trained_on, list(model.parameters())


def sentence_transformers(device):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    embeddings = model.encode(SENTENCES)
    return model.device, [embeddings, model.similarity(embeddings, embeddings)]


def stable_baselines3(device):
    from stable_baselines3 import DQN

    DQN("MlpPolicy", "CartPole-v1", learning_starts=32, learning_rate=1e-3, seed=0).learn(96).save("agent")
    agent = DQN.load("agent")
    return agent.policy.device, [agent.q_net(torch.eye(4).to(agent.device))]


def peft(device):
    from peft import LoraConfig, PeftModel, get_peft_model

    model, sentences = load_language_model()
    model = get_peft_model(model, LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)).to(device)
    tokens, losses = torch.tensor(sentences).to(device), []
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := model(tokens, labels=tokens).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    model.save_pretrained("adapter")
    merged = PeftModel.from_pretrained(load_language_model()[0].to(device), "adapter").merge_and_unload()
    return merged.device, [losses, merged(tokens, labels=tokens).loss]


def diffusers(device):
    from diffusers import DDIMPipeline, DDIMScheduler, DiffusionPipeline, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D", "UpBlock2D"]}
    network = UNet2DModel(16, block_out_channels=[32, 64], layers_per_block=1, **blocks)
    DDIMPipeline(network, DDIMScheduler()).save_pretrained("model")
    draw = DiffusionPipeline.from_pretrained("model", device_map=device)
    images = draw(generator=torch.Generator().manual_seed(0), num_inference_steps=4, output_type="np").images
    return draw.device, [images]


def ultralytics(device):
    from PIL import Image
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    (USER_CONFIG_DIR / "Arial.ttf").touch()  # It is fetched even offline, and only plots would use it.
    for folder in ("images", "labels"):
        Path("squares", folder).mkdir(parents=True)
    for index, left in enumerate(range(4, 36, 8)):
        pixels = np.random.default_rng(index).integers(0, 80, (64, 64, 3), np.uint8)
        pixels[20:44, left : left + 24] = 255
        Image.fromarray(pixels).save(f"squares/images/{index}.png")
        Path(f"squares/labels/{index}.txt").write_text(f"0 {(left + 12) / 64} 0.5 0.375 0.375")
    data = {"path": str(Path("squares").resolve()), "train": "images", "val": "images", "names": ["square"]}
    Path("squares.yaml").write_text(json.dumps(data))

    detector = YOLO("yolo11n.yaml")
    options = {"imgsz": 64, "batch": 4, "workers": 0, "amp": False, "plots": False, "project": Path("runs").resolve()}
    detector.train(data="squares.yaml", epochs=1, optimizer="SGD", **options)
    losses = detector.trainer.label_loss_items(detector.trainer.tloss).values()
    (found,) = detector.predict("squares/images/0.png", imgsz=64, conf=0, max_det=5)
    assert found.boxes.data.device.type == detector.trainer.device.type
    return found.boxes.data.device, [list(losses), found.boxes.conf]


def torch_geometric(device):
    vars(torch.jit).setdefault("script", lambda source: source)  # The library needs it, and newer PyTorch lacks it.
    from torch_geometric.datasets import KarateClub
    from torch_geometric.nn import GATConv, GCNConv, SAGEConv, Sequential

    graph, edges = KarateClub()[0].to(device), "x, edges -> x"
    layers = [(GCNConv(34, 16), edges), nn.ReLU(), (GATConv(16, 8, heads=2), edges), (SAGEConv(16, 4), edges)]
    model = Sequential("x, edges", layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        scores = model(graph.x, graph.edge_index)
        F.cross_entropy(scores[graph.train_mask], graph.y[graph.train_mask]).backward()
        optimizer.step()
    return scores.device, [scores]


def run(name, device):
    torch.manual_seed(0)
    ran_on, results = globals()[name](device)
    values = [torch.as_tensor(result).flatten().tolist() for result in results]
    Path("results.json").write_text(json.dumps([ran_on.type, values]))
