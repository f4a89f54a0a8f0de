"""Formats times, durations and sizes for people to read."""

from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp


def local_time(time: Timestamp) -> str:
    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(int(seconds), 60)
    return f"{minutes}m{whole_seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_period(seconds: int) -> str:
    """Such as "7 days". It rounds down, so that it never promises more time than there is."""
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next(((unit, length) for unit, length in units if seconds >= length), ("second", 1))
    count = seconds // length
    return f"{count} {unit}{'' if count == 1 else 's'}"


def format_size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
