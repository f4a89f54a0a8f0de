# The two images that the kubernetes back end needs. From the repository's root:
#   docker build -f deploy/builder.Dockerfile --target runtime -t shiponce-runtime .
#   docker build -f deploy/builder.Dockerfile --target builder -t shiponce-builder .

# What sites and servers run on.
FROM node:22-bookworm-slim AS runtime
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv tini \
 && rm -rf /var/lib/apt/lists/*
# A plain copy drops the file's capability to bind low ports, which pods are not given.
RUN --mount=from=caddy:2.11,source=/usr/bin/caddy,target=/caddy install /caddy /usr/local/bin/caddy
# tini passes SIGTERM to the app, which a shell would not.
ENTRYPOINT ["tini", "-g", "--"]

# What builds run in. It starts from the runtime, so that what a build installs runs there.
FROM runtime AS builder
RUN apt-get update && apt-get install -y --no-install-recommends build-essential buildah git python3-dev skopeo \
 && rm -rf /var/lib/apt/lists/* \
 && echo 'unqualified-search-registries = ["docker.io"]' > /etc/containers/registries.conf.d/search.conf
RUN python3 -m venv /opt/python-tools && /opt/python-tools/bin/pip install --no-cache-dir 'poetry>=2,<3' uv \
 && ln -s /opt/python-tools/bin/poetry /opt/python-tools/bin/uv /usr/local/bin/
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY generated generated
COPY services services
# Only the one command is on PATH, so an app's `python3` is the runtime's.
RUN python3 -m venv /opt/shiponce \
 && /opt/shiponce/bin/pip install --no-cache-dir --constraint constraints.txt . \
 && printf '#!/bin/sh\nexec /opt/shiponce/bin/python "$@"\n' > /usr/local/bin/shiponce-python \
 && chmod +x /usr/local/bin/shiponce-python
WORKDIR /work
