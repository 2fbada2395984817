"""Writing the private part of a monitor's state as JSON, encrypted if there is a secret."""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

Json = dict[str, Any]

_NONCE_BYTES = 12  # as NIST recommends for AES-GCM


class WrongSecret(Exception):
    """The content was encrypted with another secret than the one at hand."""


def sealed(content: Mapping[str, object], secret: str | None) -> Json:
    """This writes content that may hold arrays. Without the secret, it shows only its size."""
    text = json.dumps(content, default=_array_as_json, separators=(",", ":"))
    if secret is None:
        return {"plain": json.loads(text)}
    nonce = os.urandom(_NONCE_BYTES)
    encrypted = _cipher(secret).encrypt(nonce, text.encode(), None)
    return {"nonce": nonce.hex(), "encrypted": b64encode(encrypted).decode()}


def unsealed(stored: Json, secret: str | None) -> Json:
    """This reads what `sealed` wrote."""
    if "plain" in stored:
        return json.loads(json.dumps(stored["plain"]), object_hook=_array_from_json)
    if secret is None:
        raise WrongSecret
    nonce = bytes.fromhex(stored["nonce"])
    try:
        text = _cipher(secret).decrypt(nonce, b64decode(stored["encrypted"]), None)
    except InvalidTag as error:
        raise WrongSecret from error
    return json.loads(text, object_hook=_array_from_json)


def _cipher(secret: str) -> AESGCM:
    return AESGCM(hashlib.sha256(secret.encode(errors="surrogatepass")).digest())


def _array_as_json(array: np.ndarray) -> Json:
    """This marks an array by a key in capitals, which no column's name in a state has."""
    return {"ARRAY": [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]}


def _array_from_json(fields: Json) -> Json | np.ndarray:
    if fields.keys() != {"ARRAY"}:
        return fields
    dtype, shape, data = fields["ARRAY"]
    return np.frombuffer(b64decode(data), dtype).reshape(shape)
