"""The demo, on a narrow network and a few generated images."""

import gzip
import struct
from pathlib import Path

import pytest
import torch

import train_vgg16


def write_idx(path: Path, array: torch.Tensor) -> None:
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.to(torch.uint8).numpy().tobytes()))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Dark images of class 0 and bright ones of class 1, in the folder `set` of the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train_vgg16, "STAGES", [(8, 1)] * 4 + [(32, 1)])
    folder = tmp_path / "set"
    folder.mkdir()
    generator = torch.Generator().manual_seed(0)
    for part, count in (("train", 44), ("t10k", 10)):
        labels = torch.arange(count) % 2
        images = torch.randint(60, (count, 28, 28), generator=generator) + 180 * labels.view(-1, 1, 1)
        write_idx(folder / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(folder / f"{part}-labels-idx1-ubyte.gz", labels)
    return folder


def run(*arguments: str) -> None:
    train_vgg16.main(["--device", "cpu", "--data", "set", "--batch-size", "8", "--checkpoint", "run.pt", *arguments])


def test_learns_on_tenun_and_reports_beside_pytorch(capsys):
    run("--device", "tenun", "--epochs", "10")
    output = capsys.readouterr().out
    assert "step   60/60" in output
    assert "Accuracy: 100.0% of 10 test images" in output
    assert "images/s on tenun" in output
    assert "on PyTorch's CPU kernels" in output


@pytest.mark.parametrize("device", ["cpu", "tenun"])
def test_a_run_resumed_within_an_epoch_ends_as_an_unbroken_one(device, monkeypatch, capsys):
    options = ["--device", device, "--epochs", "2", "--save-every", "4"]
    run(*options, "--checkpoint", "unbroken.pt")
    step = train_vgg16.Trainer.step

    def interrupted_step(trainer, *batch):
        if trainer.steps_done == 10:
            raise KeyboardInterrupt
        return step(trainer, *batch)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="resumes"):
        patch.setattr(train_vgg16.Trainer, "step", interrupted_step)
        run(*options)
    run(*options)
    assert "Resuming run.pt after step 8" in capsys.readouterr().out
    resumed, unbroken = (torch.load(name, map_location="cpu")["model"] for name in ("run.pt", "unbroken.pt"))
    torch.testing.assert_close(resumed, unbroken)


def test_a_finished_run_says_so_and_can_be_restarted(capsys):
    run()
    capsys.readouterr()
    run()
    output = capsys.readouterr().out
    assert "is finished" in output
    assert "Accuracy" in output
    run("--restart")
    assert "step    6/6" in capsys.readouterr().out


def test_a_checkpoint_of_another_run_is_refused(data):
    run()
    with pytest.raises(SystemExit, match="epochs 1, not 2"):
        run("--epochs", "2")
    write_idx(data / "train-labels-idx1-ubyte.gz", torch.zeros(44))
    with pytest.raises(SystemExit, match="data checksum"):
        run()
    Path("run.pt").write_bytes(Path("run.pt").read_bytes()[:1000])
    with pytest.raises(SystemExit, match=r"damaged.*--restart"):
        run()


def test_full_overrides_the_limits_on_images(capsys):
    run("--images", "8", "--test-images", "2", "--full")
    output = capsys.readouterr().out
    assert "Training on 44 images" in output
    assert "of 10 test images" in output


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "dataset-fashion-mnist"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(b"<html>"), "is damaged"),
        (lambda path: write_idx(path, torch.zeros(2, 5)), "no IDX array"),
        (lambda path: write_idx(path, torch.zeros(9)), "do not hold"),
        (lambda path: write_idx(path, torch.full((10,), 10)), "do not hold"),
    ],
)
def test_bad_data_is_explained(data, spoil, message):
    spoil(data / "t10k-labels-idx1-ubyte.gz")
    with pytest.raises(SystemExit, match=message):
        run()


def test_a_download_keeps_only_sound_files(data):
    labels = data / "t10k-labels-idx1-ubyte.gz"
    sound = labels.read_bytes()
    labels.write_bytes(sound[:-9])
    with pytest.raises(SystemExit, match="is damaged"):
        run("--data", "fetched", "--download", data.as_uri())
    labels.unlink()
    with pytest.raises(SystemExit, match="cannot download"):
        run("--data", "fetched", "--download", data.as_uri())
    labels.write_bytes(sound)
    run("--data", "fetched", "--download", data.as_uri())
    assert sorted(path.name for path in Path("fetched").iterdir()) == sorted(path.name for path in data.iterdir())
