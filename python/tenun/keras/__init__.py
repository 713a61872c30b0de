"""Importing this module, before `keras`, has Keras 3 run on Tenun."""

from tenun.keras import _install

__all__: list[str] = []

_install.install()
