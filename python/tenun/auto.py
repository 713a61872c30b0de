"""Importing this module first does what `tenun run` does, from inside a script or a notebook."""

from tenun import _run

__all__: list[str] = []

_run.start_from_inside()
