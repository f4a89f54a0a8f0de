"""The process's limit on open files, and the share of it that incoming connections may use.

Each connection is an open file. A service that let callers take every one could no longer reconnect to its database,
store an upload or start a build. So each server refuses connections some way below the limit.
"""

import resource

import structlog

log = structlog.get_logger()

# Builds and apps inherit the orchestrator's limit, so this is the number that the systemd units and apps in containers
# also get. The hard limit can be a billion, and a program that closes every possible file would then take minutes.
USUAL_LIMIT = 65_536
# Below this, the files that are kept back may not cover the most uploads or builds that a service allows at once.
LOWEST_ADVISED_LIMIT = 4_096
_MOST_KEPT_BACK = 4_096


def raise_limit() -> None:
    """Raises the soft limit to USUAL_LIMIT, or as far as the hard limit allows. A higher soft limit is kept."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = USUAL_LIMIT if hard == resource.RLIM_INFINITY else min(hard, USUAL_LIMIT)
    if _soft_limit() < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    if _soft_limit() < LOWEST_ADVISED_LIMIT:
        advice = f"Raise the hard limit to {USUAL_LIMIT}: LimitNOFILE in a systemd unit, or --ulimit nofile in Docker."
        log.warning("the limit on open files is low", limit=wanted, max_connections=max_connections(), advice=advice)


def max_connections() -> int:
    """How many connections a server may hold at once. A quarter of the limit, up to 4,096 files, is kept back."""
    limit = _soft_limit()
    return limit - min(limit // 4, _MOST_KEPT_BACK)


def _soft_limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return USUAL_LIMIT if soft == resource.RLIM_INFINITY else soft
