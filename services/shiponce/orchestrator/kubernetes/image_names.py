"""Names an app's images and build caches in the registry. This module does no I/O.

By default each app has a repository, and a tag is the name of a build. If all apps share one repository, each tag
starts with the app's name instead. A build's cache has a tag of its own, so that no tag is ever moved: a registry
cannot list a manifest that has lost its tag, and it could then never be deleted.
"""

import re

from shiponce.orchestrator.kubernetes.settings import KubernetesSettings

_OUR_TAG = re.compile(r"(app-[0-9a-f]{32}-)?(?P<cache>cache-)?build-[a-z0-9-]*-[0-9a-f]{12}")


def repository(settings: KubernetesSettings, app: str) -> str:
    """Returns the repository that holds the app's images, with its registry's host."""
    registry = settings.kubernetes_registry
    return registry if settings.kubernetes_single_repository else f"{registry}/{app}"


def tag_prefix(settings: KubernetesSettings, app: str) -> str:
    """Returns what all of the app's tags in that repository start with."""
    return f"{app}-" if settings.kubernetes_single_repository else ""


def image(settings: KubernetesSettings, app: str, build_name: str) -> str:
    return f"{repository(settings, app)}:{tag_prefix(settings, app)}{build_name}"


def cache(settings: KubernetesSettings, app: str, build_name: str) -> str:
    return image(settings, app, f"cache-{build_name}")


def is_our_tag(tag: str) -> bool:
    """Returns whether a build could have pushed this tag. Any other tag is the operator's."""
    return bool(_OUR_TAG.fullmatch(tag))


def is_cache_tag(tag: str) -> bool:
    found = _OUR_TAG.fullmatch(tag)
    return bool(found and found["cache"])
