"""The environment variables through which the orchestrator gives the builder the inputs that are not in BuildSpec.

A builder of an earlier version refuses a new field in BuildSpec, but ignores a new variable of its container.
"""

import json
from dataclasses import asdict, dataclass
from typing import Self

PULL_LOGIN_VARIABLE = "SHIPONCE_PULL_AUTH_FILE"
PUSH_LOGIN_VARIABLE = "REGISTRY_AUTH_FILE"
MIRRORS_VARIABLE = "SHIPONCE_REGISTRY_MIRRORS"
CACHE_FROM_VARIABLE = "SHIPONCE_CACHE_FROM"
CACHE_TO_VARIABLE = "SHIPONCE_CACHE_TO"

PUSH_ID_ANNOTATION = "shiponce.push-id"  # An image with this annotation shares its digest with no other.
LIMITS_VARIABLE = "SHIPONCE_BUILD_LIMITS"


@dataclass(frozen=True)
class BuildLimits:
    """Limits on a build's toolchains and cache, copied from the orchestrator's settings of the same names.

    The defaults apply under an orchestrator of an earlier version, which sends no limits.
    """

    max_toolchains: int = 40
    max_build_cache_bytes: int = 0
    keep_hashed_files_seconds: float = 0
    max_kept_hashed_bytes: int = 0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Ignores the fields that only a newer orchestrator knows."""
        return cls(**{name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__})
