"""The graphs that the benchmark's workloads record, taken from a run on `cpu`.

As a script, it runs one workload: workload_graphs.py NAME float32|float16|bfloat16 SCALE
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))


def graphs(name: str, dtype: str, scale: int, store: Path) -> list[Path]:
    """Records the workload unless `store` has its graphs already."""
    folder = store / f"{name}-{dtype}-x{scale}"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            dump, kept = Path(scratch, "dump"), Path(scratch, "kept")
            settings = {"TENUN_DEVICE": "cpu", "TENUN_FALLBACK": "error", "TENUN_DUMP": str(dump)}
            settings["TENUN_DISABLE"] = "commute_gathers"  # It is only for CPUs, and would come before the dump.
            subprocess.run([sys.executable, __file__, name, dtype, str(scale)], env=os.environ | settings, check=True)
            kept.mkdir()
            for graph in dump.glob("plan*/0-record.txt"):
                graph.rename(kept / f"{graph.parent.name}.txt")
            store.mkdir(parents=True, exist_ok=True)
            shutil.move(kept, folder)
    return sorted(folder.iterdir())


def _run(name: str, dtype: str, scale: int) -> None:
    import torch
    from workloads import WORKLOADS, build

    import tenun.torch  # noqa: F401

    model, batches = build(name, scale)
    model = model.to("tenun")
    half = torch.float16 if dtype == "float16" else torch.bfloat16

    def forward(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("tenun", half, enabled=dtype != "float32"):
            return model(batch.to("tenun")).float()

    make_optimizer = WORKLOADS[name].optimizer
    if make_optimizer is None:
        with torch.no_grad():
            forward(batches[0]).cpu()
        return
    optimizer = make_optimizer(list(model.parameters()))
    # Only the update differs in a second step, and that does not depend on the batch.
    for batch in batches if scale == 1 else batches[:1]:
        scores = forward(batch)
        loss = torch.nn.functional.cross_entropy(scores, torch.randint(10, scores.shape[:1]).to("tenun"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


if __name__ == "__main__":
    _run(sys.argv[1], sys.argv[2], int(sys.argv[3]))
