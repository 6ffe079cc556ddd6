"""Three attacks on DRPE as paper 1 uses it. They take regions (..., h, w) and their ciphertexts, and never the key."""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2


def energy(ciphertext: Tensor) -> Tensor:
    """Each channel's root mean square. Phase masks keep it, and so do the two transforms together (Parseval)."""
    return ciphertext.abs().square().mean((-2, -1)).sqrt()


def impulse(shape: torch.Size) -> Tensor:
    """The plaintext that `by_impulse` needs encrypted: black, with one white pixel in the corner."""
    plaintext = torch.zeros(shape)
    plaintext[..., 0, 0] = 1
    return plaintext


def by_impulse(ciphertext: Tensor, encrypted_impulse: Tensor) -> Tensor:
    """An impulse has a flat spectrum, so its ciphertext's is the second mask. The modulus removes the first."""
    return ifft2(fft2(ciphertext) * fft2(encrypted_impulse).sgn().conj()).abs()


def by_known_plaintexts(ciphertext: Tensor, plaintexts: Tensor, ciphertexts: Tensor, rounds: int = 600) -> Tensor:
    """Phase retrieval from pairs (n, 3, h, w): fit each mask in turn as well as the other one allows."""
    known, spectra = unlike_pairs(plaintexts, ciphertexts)
    first = second = torch.ones_like(spectra[0])
    for _ in range(rounds):
        second = (spectra * fft2(known * first).conj()).sum(0).sgn()
        first = (ifft2(spectra * second.conj()) * known).sum(0).sgn()
    return ifft2(fft2(ciphertext) * second.conj()).abs()


def unlike_pairs(plaintexts: Tensor, ciphertexts: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal mixtures of the plain planes, and the spectra of their ciphertexts: DRPE is linear.

    Photos share most of their energy, in their mean, and phase retrieval would stall on that.
    """
    known, spectra = plaintexts.flatten(0, -3), fft2(ciphertexts.flatten(0, -3))
    mixing, strengths, _ = torch.linalg.svd(known.flatten(1), full_matrices=False)
    mixing = (mixing / strengths).T[strengths > 1e-4 * strengths[0]]
    return torch.tensordot(mixing, known, 1), torch.tensordot(mixing.to(spectra.dtype), spectra, 1)
