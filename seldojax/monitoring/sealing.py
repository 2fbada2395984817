"""Writing the private part of a monitor's state as JSON, encrypted if there is a secret."""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np

Json = dict[str, Any]

_NONCE_BYTES = 16
_CHECK = bytes(16)  # it begins the text, and only the right secret gives it back


class WrongSecret(Exception):
    """The content was encrypted with another secret than the one at hand."""


def sealed(content: Mapping[str, object], secret: str | None) -> Json:
    """This writes content that may hold arrays. Without the secret, it shows only its size."""
    text = json.dumps(content, default=_array_as_json, separators=(",", ":"))
    if secret is None:
        return {"plain": json.loads(text)}
    nonce = os.urandom(_NONCE_BYTES)
    encrypted = _with_key_stream(_CHECK + text.encode(), nonce, secret)
    return {"nonce": nonce.hex(), "encrypted": b64encode(encrypted).decode()}


def unsealed(stored: Json, secret: str | None) -> Json:
    """This reads what `sealed` wrote."""
    if "plain" in stored:
        return json.loads(json.dumps(stored["plain"]), object_hook=_array_from_json)
    if secret is None:
        raise WrongSecret
    text = _with_key_stream(b64decode(stored["encrypted"]), bytes.fromhex(stored["nonce"]), secret)
    if not text.startswith(_CHECK):
        raise WrongSecret
    return json.loads(text.removeprefix(_CHECK), object_hook=_array_from_json)


def _with_key_stream(data: bytes, nonce: bytes, secret: str) -> bytes:
    """This encrypts or decrypts, with SHAKE256 (FIPS 202) as a stream cipher."""
    key = nonce + secret.encode(errors="surrogatepass")
    stream = hashlib.shake_256(key).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _array_as_json(array: np.ndarray) -> Json:
    """This marks an array by a key in capitals, which no column's name in a state has."""
    return {"ARRAY": [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]}


def _array_from_json(fields: Json) -> Json | np.ndarray:
    if fields.keys() != {"ARRAY"}:
        return fields
    dtype, shape, data = fields["ARRAY"]
    return np.frombuffer(b64decode(data), dtype).reshape(shape)
