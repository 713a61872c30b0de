#!/usr/bin/env python3
"""Times training loops that ask for `cuda` or `mps` under `tenun run`, beside the same loops ported by hand.

Each is a process of its own, and the two take turns of ten steps. A ratio is the median over the pairs of turns.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from workloads import mlp

STEPS = 600
TURN = 10


def batches() -> DataLoader:
    x = torch.randn(64 * STEPS, 16)
    return DataLoader(TensorDataset(x, x[:, :4].argmax(1)), 64)


def plain(device: str, note) -> None:
    """Nearly all of its time is Python's, so it shows the most of any overhead."""
    model = mlp().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for x, y in batches():
        loss = F.cross_entropy(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        note(loss)


def mixed(device: str, note) -> None:
    layers = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(512, 10)).to(device)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01, 0.9), torch.amp.GradScaler(device)
    for x, y in batches():
        with torch.autocast(device, torch.float16):
            loss = F.cross_entropy(model(x.to(device, non_blocking=True)), y.to(device, non_blocking=True))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        note(loss)


def trainer(device: str, note) -> None:
    import transformers

    class Trainer(transformers.Trainer):
        def training_step(self, *arguments, **options):
            loss = super().training_step(*arguments, **options)
            self.latest = loss
            return loss

    class Note(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            note(loop.latest)

    sizes = {"vocab_size": 8, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, intermediate_size=64))
    examples = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(8, (8 * STEPS, 16))]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"num_train_epochs": 1, "learning_rate": 3e-3, "disable_tqdm": True, "report_to": "none"}
        arguments = transformers.TrainingArguments(folder, **settings)
        loop = Trainer(model, arguments, train_dataset=examples, callbacks=[Note])
        loop.train()


def lightning(device: str, note) -> None:
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = mlp()

        def training_step(self, batch):
            return F.cross_entropy(self.model(batch[0]), batch[1])

        def on_train_batch_end(self, outputs, *_):
            note(outputs["loss"])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 3e-3)

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        lightning.Trainer(max_epochs=1, default_root_dir=folder, accelerator=device, **quiet).fit(Module(), batches())


LOOPS = {"plain": "mps", "mixed": "cuda", "trainer": "cuda", "lightning": "cuda"}


def serve(loop: str, device: str) -> None:
    """After each turn, prints its time a step and its mean loss, and waits for a line."""
    if device == "tenun":
        import tenun.torch  # noqa: F401
    report, sys.stdout = sys.stdout, sys.stderr
    losses, start = [], time.perf_counter()

    def note(loss: torch.Tensor) -> None:
        nonlocal start
        losses.append(loss.item())
        if len(losses) % TURN == 0:
            seconds = time.perf_counter() - start
            assert loss.is_tenun
            print(seconds / TURN, statistics.mean(losses[-TURN:]), file=report, flush=True)
            sys.stdin.readline()
            start = time.perf_counter()

    torch.manual_seed(0)
    globals()[loop](device, note)


def compare(loop: str) -> None:
    starts = {LOOPS[loop]: [sys.executable, "-m", "tenun", "run"], "tenun": [sys.executable]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sides = [subprocess.Popen([*start, __file__, "--serve", loop, device], **pipes) for device, start in starts.items()]
    turns = [[], []]
    for number in range(STEPS // TURN):
        for side, results in zip(sides, turns, strict=True):
            if number:
                print(file=side.stdin, flush=True)
            seconds, loss = map(float, side.stdout.readline().split())
            results.append((seconds, loss))
    for side in sides:
        side.communicate()
    unchanged, ported = ([seconds for seconds, _ in results[1:]] for results in turns)
    ratio = statistics.median(ours / theirs for ours, theirs in zip(unchanged, ported, strict=True))
    print(
        f"{loop:10} {statistics.median(unchanged) * 1e3:.2f} ms a step unchanged,",
        f"{statistics.median(ported) * 1e3:.2f} ported: {ratio:.3f} times as long.",
        f"Last losses {turns[0][-1][1]:.4f} and {turns[1][-1][1]:.4f}.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loops", nargs="*", default=list(LOOPS))
    parser.add_argument("--serve", nargs=2, metavar=("LOOP", "DEVICE"), help="run one side, in this process")
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve)
    else:
        for loop in arguments.loops:
            compare(loop)


if __name__ == "__main__":
    main()
