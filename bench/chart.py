#!/usr/bin/env python3
"""Draws what `speed.py` and `everyday.py` wrote with `--json`: chart.py CHART.svg NETWORKS.json [EVERYDAY.json]"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rcParams
from matplotlib.figure import Figure

PEERS = {"torch": "PyTorch", "inductor": "Inductor", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
KINDS = {
    "op-": "operators (PyTorch)",
    "loop-": "small loops (PyTorch)",
    "model-": "models (PyTorch)",
    "llm-": "language model jobs (PyTorch)",
    "onnx-": "ONNX files (ONNX Runtime)",
}
SINGLE, MEAN = "#3b6ea5", "#1d3557"

Bar = tuple[str, float, str]


def network_bars(path: str) -> list[Bar]:
    report = json.loads(Path(path).read_text())
    bars = [(f"{name} ({PEERS[row['peer'].partition('-')[0]]})", row["ratio"], SINGLE) for name, row in report.items()]
    return [*bars, (f"mean of these {len(bars)}", geometric_mean(row["ratio"] for row in report.values()), MEAN)]


def everyday_bars(path: str) -> list[Bar]:
    report = json.loads(Path(path).read_text())
    groups = {kind: [report[name] for name in report if name.startswith(prefix)] for prefix, kind in KINDS.items()}
    return [
        (f"mean of {len(ratios)} {kind}", geometric_mean(ratios), MEAN) for kind, ratios in groups.items() if ratios
    ]


def main(chart: str, networks: str, everyday: str | None = None) -> None:
    names, ratios, colours = zip(*network_bars(networks), *(everyday_bars(everyday) if everyday else []), strict=True)
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenun"})
    figure = Figure(figsize=(7, 0.8 + 0.26 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, ratios, color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Tenun's speed over the peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
