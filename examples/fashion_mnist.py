"""Reads the Fashion-MNIST images, which Zalando Research published in four compressed IDX files."""

import gzip
import http.client
import math
import struct
import urllib.request
import zlib
from pathlib import Path

import torch

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
PUBLISHER_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
CLASSES = 10
SIDE = 28


class DataError(Exception):
    """The data is missing or damaged."""


def parse_idx(compressed: bytes, rank: int, origin: object) -> torch.Tensor:
    try:
        raw = bytearray(gzip.decompress(compressed))
        magic, *shape = struct.unpack_from(f">{1 + rank}I", raw)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise DataError(f"{origin} is damaged: {error}") from error
    header = 4 * (1 + rank)
    if magic != 0x800 + rank or 0 in shape or len(raw) != header + math.prod(shape):
        raise DataError(f"{origin} is damaged: it holds no IDX array of bytes with {rank} dimensions")
    return torch.frombuffer(raw, dtype=torch.uint8, offset=header).view(shape)


def read_array(path: Path, rank: int, url: str | None) -> torch.Tensor:
    if url and not path.exists():
        address = f"{url.rstrip('/')}/{path.name}"
        print(f"Downloading {address} into {path.parent}", flush=True)
        try:
            with urllib.request.urlopen(address, timeout=60) as response:
                compressed = response.read()
            parse_idx(compressed, rank, address)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_bytes(compressed)
            path.with_suffix(".part").replace(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DataError(f"cannot download {address}: {error}") from error
    try:
        return parse_idx(path.read_bytes(), rank, path)
    except OSError as error:
        raise DataError(
            f"cannot read {path}: {error.strerror}. Install Debian's package dataset-fashion-mnist, "
            "name a folder that has the files with --data, or pass --download."
        ) from error


def load(folder: Path, part: str, url: str | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The images, as bytes, and the labels of the part "train" or "t10k". Missing files come from `url`, if any."""
    images = read_array(folder / f"{part}-images-idx3-ubyte.gz", 3, url)
    labels = read_array(folder / f"{part}-labels-idx1-ubyte.gz", 1, url)
    if images.shape != (len(labels), SIDE, SIDE) or labels.max() >= CLASSES:
        raise DataError(f"the {part} files in {folder} do not hold {SIDE} x {SIDE} images, each with one of ten labels")
    return images, labels.long()


def prepare(images: torch.Tensor) -> torch.Tensor:
    """Pads a batch to 32 x 32 and gives it a mean near 0 and a variance near 1."""
    return (torch.nn.functional.pad(images, (2, 2, 2, 2)).unsqueeze(1) / 255 - 0.286) / 0.353
