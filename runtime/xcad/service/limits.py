"""What bounds the service's memory and its clients' waiting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    upload_mib: int = 64
    upload_seconds: int = 30
    queue: int = 16  # requests in hand: being uploaded, waiting, or being diagnosed
