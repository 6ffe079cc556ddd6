"""AES-256-GCM on pixels. The ciphertext has the plaintext's shape, so it can stand in a picture."""

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_BYTES = 32
TAG_BYTES = 16
ZERO_NONCE = bytes(12)


def encrypt(pixels: np.ndarray, key: bytes, context: bytes = b"") -> tuple[np.ndarray, bytes]:
    """uint8 of any shape to noise of that shape, and a tag that covers the noise and `context`.

    The nonce is fixed, so a key may be used only once: derive one for each call.
    """
    # An array over a bytearray can be written to, and one over bytes cannot.
    sealed = bytearray(AESGCM(key).encrypt(ZERO_NONCE, pixels.tobytes(), context))
    noise = np.frombuffer(sealed, np.uint8, count=pixels.size).reshape(pixels.shape)
    tag = bytes(sealed[-TAG_BYTES:])
    return noise, tag


def decrypt(noise: np.ndarray, tag: bytes, key: bytes, context: bytes = b"") -> np.ndarray:
    """The inverse of `encrypt`. Raises `InvalidTag` if the noise, tag or context has changed."""
    plain = AESGCM(key).decrypt(ZERO_NONCE, noise.tobytes() + tag, context)
    return np.frombuffer(bytearray(plain), np.uint8).reshape(noise.shape)


def derive(secret: bytes, salt: bytes, label: str) -> bytes:
    """32 bytes for one purpose: HKDF-SHA-256 with the info `veilcap/v1/<label>`."""
    info = f"veilcap/v1/{label}".encode()
    return HKDF(SHA256(), KEY_BYTES, salt, info).derive(secret)
