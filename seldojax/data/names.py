"""The words in a column's name."""

import re

# Before a capital that begins a word, as in "patientId" and "MRNHash", and around digits.
_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\D)(?=\d)|(?<=\d)(?=\D)")


def words_in(name: str) -> str:
    """Return a name's words in lower case, with one space between them.

    >>> words_in("PatientID2_hash")
    'patient id 2 hash'
    """
    return " ".join(re.findall(r"[^\W_]+|#", _BREAK.sub(" ", name).lower()))
