"""Trains VGG16 with batch norm on Fashion-MNIST, in plain PyTorch: only the import and the device name are Tenun's.

By default it trains on a sixth of the images, for about two minutes on two cores. An interrupted run resumes.
"""

import argparse
import math
import os
import time
import zlib
from pathlib import Path

import torch
from torch import Tensor, nn

import fashion_mnist

STAGES = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]  # The channels and convolutions between poolings.
PEAK_RATE = 0.02
SCORING_BATCH = 250
WARM_UP_STEPS = 4
TIMED_STEPS = 8


class CheckpointError(Exception):
    """A checkpoint cannot be written or resumed."""


def vgg16() -> nn.Module:
    layers: list[nn.Module] = []
    channels = 1
    for width, depth in STAGES:
        for _ in range(depth):
            convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    hidden = [nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *hidden, nn.Linear(channels, fashion_mnist.CLASSES))


class Trainer:
    def __init__(self, device: torch.device, steps: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.device = device
        self.model = vgg16().to(device)
        if device.type == "cpu":  # PyTorch's own kernels are fastest so. Tenun chooses its layouts itself.
            self.model.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=PEAK_RATE, momentum=0.9, weight_decay=5e-4)
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, PEAK_RATE, total_steps=steps)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "schedule": self.schedule}

    @property
    def steps_done(self) -> int:
        return self.schedule.last_epoch

    def step(self, images: Tensor, labels: Tensor) -> float:
        scores = self.model(fashion_mnist.prepare(images).to(self.device))
        loss = nn.functional.cross_entropy(scores, labels.to(self.device))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return loss.item()

    @torch.no_grad()
    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        self.model.eval()
        right = 0
        for batch, answers in zip(images.split(SCORING_BATCH), labels.split(SCORING_BATCH), strict=True):
            guesses = self.model(fashion_mnist.prepare(batch).to(self.device)).argmax(dim=1)
            right += int((guesses == answers.to(self.device)).sum())
        self.model.train()
        return right / len(labels)

    def save(self, path: Path, settings: dict[str, int]) -> None:
        """Replaces the file in one step, so that an interruption leaves the previous checkpoint whole."""
        state = {name: part.state_dict() for name, part in self.parts.items()}
        partial = path.with_name(f"{path.name}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                torch.save({"settings": settings, **state}, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise CheckpointError(f"cannot write {path}: {error}. Name another place with --checkpoint.") from error

    def resume(self, path: Path, settings: dict[str, int]) -> None:
        remedy = "Pass --restart to overwrite it, or name another file with --checkpoint."
        try:
            state = torch.load(path, map_location="cpu")
            saved = state["settings"]
            changes = [f"{name} {saved[name]}, not {value}" for name, value in settings.items() if saved[name] != value]
            for name, part in self.parts.items():
                part.load_state_dict(state[name])
        except Exception as error:  # A damaged file can make torch.load raise almost anything.
            raise CheckpointError(f"{path} is damaged, or is no checkpoint of this program. {remedy}") from error
        if changes:
            raise CheckpointError(f"{path} is from a run with {'; '.join(changes)}. {remedy}")


def train(images: Tensor, labels: Tensor, options: argparse.Namespace) -> Trainer:
    steps_an_epoch = math.ceil(len(images) / options.batch_size)
    steps = options.epochs * steps_an_epoch
    trainer = Trainer(options.device, steps, options.seed)
    settings = {
        "images": len(images),
        "epochs": options.epochs,
        "batch size": options.batch_size,
        "seed": options.seed,
        "data checksum": zlib.crc32(labels.numpy(), zlib.crc32(images.numpy())),
    }
    checkpoint = options.checkpoint or Path(
        f"checkpoints/vgg16-{options.device.type}-{len(images)}x{options.epochs}.pt"
    )
    if checkpoint.exists() and not options.restart:
        trainer.resume(checkpoint, settings)
        if trainer.steps_done == steps:
            print(f"The run in {checkpoint} is finished, so it is only scored. Pass --restart to train again.")
            return trainer
        print(f"Resuming {checkpoint} after step {trainer.steps_done}.")

    print(f"Training on {len(images)} images on the device {options.device}, saving to {checkpoint}.", flush=True)
    # The order depends on the seed alone, so a resumed run goes on with the very batches that it would have seen.
    shuffler = torch.Generator().manual_seed(options.seed)
    orders = [torch.randperm(len(images), generator=shuffler) for _ in range(options.epochs)]
    batches = [batch for order in orders for batch in order.split(options.batch_size)]
    losses, seen, start = [], 0, time.perf_counter()
    for batch in batches[trainer.steps_done :]:
        losses.append(trainer.step(images[batch], labels[batch]))
        seen += len(batch)
        step = trainer.steps_done
        if step % 10 == 0 or step == steps:
            print(
                f"epoch {math.ceil(step / steps_an_epoch)}  step {step:4}/{steps}  loss {sum(losses) / len(losses):.3f}"
                f"  {seen / (time.perf_counter() - start):4.0f} images/s",
                flush=True,
            )
            losses, seen, start = [], 0, time.perf_counter()
        if step % options.save_every == 0 or step == steps:
            trainer.save(checkpoint, settings)
    return trainer


def images_a_second(device: torch.device, images: Tensor, labels: Tensor) -> float:
    """The speed of training a new model on one batch, once kernels are compiled and memory is allocated."""
    trainer = Trainer(device, WARM_UP_STEPS + TIMED_STEPS, seed=0)
    for _ in range(WARM_UP_STEPS):
        trainer.step(images, labels)
    start = time.perf_counter()
    for _ in range(TIMED_STEPS):
        trainer.step(images, labels)
    return TIMED_STEPS * len(images) / (time.perf_counter() - start)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="tenun", help="a PyTorch device, such as tenun (the default) or cpu")
    add("--full", action="store_true", help="train on all the images, and score all of the test set")
    add("--images", type=positive, default=10240, help="how many to train on without --full (default: %(default)s)")
    add("--test-images", type=positive, default=2000, help="how many to score without --full (default: %(default)s)")
    add("--epochs", type=positive, default=1)
    add("--batch-size", type=positive, default=64)
    add("--seed", type=int, default=0)
    add("--data", type=Path, help="the folder with the four .gz files (default: Debian's, or data/ with --download)")
    add("--download", nargs="?", const=fashion_mnist.PUBLISHER_URL, metavar="URL", help="fetch missing files first")
    add("--checkpoint", type=Path, help="the file to save to and resume from (default: one in checkpoints/)")
    add("--save-every", type=positive, default=50, metavar="STEPS")
    add("--restart", action="store_true", help="train from the start, even if there is a checkpoint")
    options = parser.parse_args(arguments)
    if options.device.startswith("tenun"):
        import tenun.torch  # noqa: F401
    try:
        options.device = torch.empty(0, device=options.device).device
    except (RuntimeError, AssertionError) as error:
        parser.error(f"cannot use the device {options.device}: {error}")
    if options.full:
        options.images = options.test_images = None
    options.data = options.data or (Path("data/fashion-mnist") if options.download else fashion_mnist.DEBIAN_FOLDER)
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_options(arguments)
    try:
        images, labels = (
            part[: options.images] for part in fashion_mnist.load(options.data, "train", options.download)
        )
        tests = [part[: options.test_images] for part in fashion_mnist.load(options.data, "t10k", options.download)]
        trainer = train(images, labels, options)
    except (fashion_mnist.DataError, CheckpointError) as error:
        raise SystemExit(f"error: {error}") from error
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command resumes from the last checkpoint.") from None

    print("Scoring, then timing a few steady steps.", flush=True)
    accuracy = trainer.accuracy(*tests)
    batch = images[: options.batch_size], labels[: options.batch_size]
    speed = images_a_second(options.device, *batch)
    summary = f"Training speed: {speed:.0f} images/s on {options.device.type}"
    if options.device.type != "cpu":
        baseline = images_a_second(torch.device("cpu"), *batch)
        summary += f", {baseline:.0f} on PyTorch's CPU kernels ({speed / baseline:.2f} times)"
    print(f"\nAccuracy: {accuracy:.1%} of {len(tests[0])} test images\n{summary}")


if __name__ == "__main__":
    main()
