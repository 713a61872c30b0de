#!/usr/bin/env python3
"""Draws what `speed.py --json` wrote: chart.py REPORT.json CHART.svg"""

import json
import math
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

PEERS = {"torch": "PyTorch", "inductor": "Inductor", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def main(source: str, chart: str) -> None:
    report = json.loads(Path(source).read_text())
    ratios = {f"{name} ({PEERS[row['peer'].partition('-')[0]]})": row["ratio"] for name, row in report.items()}
    ratios["geometric mean"] = math.prod(ratios.values()) ** (1 / len(ratios))

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenun"})
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color=["#3b6ea5"] * (len(ratios) - 1) + ["#1d3557"])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Tenun's speed over that of the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
