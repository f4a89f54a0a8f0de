"""The names by which the orchestrator and the builder exchange what BuildSpec lacks.

A builder of an earlier version refuses a new field in BuildSpec, but ignores a new variable of its container.
"""

PULL_LOGIN_VARIABLE = "SHIPONCE_PULL_AUTH_FILE"
PUSH_LOGIN_VARIABLE = "REGISTRY_AUTH_FILE"
MIRRORS_VARIABLE = "SHIPONCE_REGISTRY_MIRRORS"
CACHE_FROM_VARIABLE = "SHIPONCE_CACHE_FROM"
CACHE_TO_VARIABLE = "SHIPONCE_CACHE_TO"

PUSH_ID_ANNOTATION = "shiponce.push-id"  # An image with this annotation shares its digest with no other.
