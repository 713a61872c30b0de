"""ONNX Runtime's functions that concern the whole process."""

import warnings
from collections.abc import Mapping, Sequence

Providers = Sequence[str | tuple[str, Mapping[str, object]]]
ProviderOptions = Sequence[Mapping[str, object]]

OWN_PROVIDER = "TenunExecutionProvider"

session_seed: int | None = None


def provider_name(provider: str | tuple[str, Mapping[str, object]]) -> str:
    return provider if isinstance(provider, str) else provider[0]


def check_providers(providers: Providers | None) -> None:
    if foreign := [name for name in map(provider_name, providers or []) if name not in get_available_providers()]:
        message = f"the providers {foreign} choose nothing: Tenun's device is set by TENUN_DEVICE or `tenun setup`"
        warnings.warn(message, stacklevel=3)


def get_available_providers() -> list[str]:
    """Both names stand for the process's Tenun device."""
    return [OWN_PROVIDER, "CPUExecutionProvider"]


def get_device() -> str:
    """Always "CPU", so that a script goes on to ask for a provider that there is."""
    return "CPU"


def set_seed(seed: int) -> None:
    """Makes the random operators of the sessions that are made from now on draw the same numbers in every process."""
    global session_seed
    session_seed = seed % 2**64


def set_default_logger_severity(level: int) -> None:
    """Changes nothing, since Tenun keeps no log."""
