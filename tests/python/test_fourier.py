"""`torch.fft`, `stft` and `istft`."""

import pytest
import torch
from device_checks import assert_matches_cpu, assert_refused_like_cpu, sample

import tenun


@pytest.mark.parametrize(("batch", "length"), [(3, 1), (2, 7), (100, 400), (1, 257), (2, 2 * 8209), (1, 1 << 16)])
def test_the_error_is_a_few_roundings_at_any_length(batch, length):
    x, fallbacks = sample(batch, length), tenun.stats()["fallbacks"]
    z = torch.complex(x, sample(batch, length, seed=1))
    for function, signal in [(torch.fft.rfft, x), (torch.fft.ifft, z), (lambda z: torch.fft.irfft(z, length), z)]:
        expected = function(signal.to(torch.promote_types(signal.dtype, torch.float64)))
        assert (function(signal.to("tenun")).cpu() - expected).norm() <= 5e-7 * expected.norm()
    assert tenun.stats()["fallbacks"] == fallbacks


def round_trip(x):
    window = torch.hann_window(8, dtype=x.dtype, device=x.device)
    spectrogram = torch.stft(x.flatten(1), 8, 2, window=window, return_complex=True)
    return spectrogram.abs(), torch.istft(spectrogram, 8, 2, window=window)


CALLS = {
    "full_spectrum_of_reals": lambda x: torch.fft.fft(x, dim=1, norm="ortho"),
    "padded_and_cut": lambda x: torch.fft.rfftn(x, s=(4, 5), dim=(2, 0), norm="forward"),
    "hermitian": lambda x: torch.fft.hfft2(torch.fft.ihfft2(x) * 1j, s=(5, 7)),
    "spectrogram": round_trip,
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_are_the_cpus(name):
    assert_matches_cpu(CALLS[name], sample(3, 5, 6, dtype=torch.float64).requires_grad_())


def test_the_bins_that_must_be_real_are():
    assert torch.fft.rfft(sample(2, 48).to("tenun")).imag[:, [0, -1]].tolist() == [[0, 0], [0, 0]]


def test_refuses_what_the_cpu_refuses():
    assert_refused_like_cpu(torch.fft.fft, torch.ones(2, 0))
    assert_refused_like_cpu(lambda x: torch.fft.fftn(x, dim=(0, 0)), torch.ones(2, 2))


def test_an_empty_batch_has_an_empty_transform():
    x, fallbacks = torch.ones(0, 3, 4, device="tenun"), tenun.stats()["fallbacks"]
    results = [torch.fft.rfft(x), torch.fft.fft2(x), torch.fft.irfft(x)]
    expected = [((0, 3, 3), torch.complex64), ((0, 3, 4), torch.complex64), ((0, 3, 6), torch.float32)]
    assert [(y.shape, y.dtype) for y in results] == expected
    assert tenun.stats()["fallbacks"] == fallbacks
