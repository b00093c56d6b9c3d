"""Random seeds that come from names."""

import hashlib

SEED_RANGE = 2**31  # the seeds that every framework takes


def stable_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone: the same in every process and release."""
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest())
