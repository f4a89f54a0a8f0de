# The two images that the kubernetes back end needs. From the repository's root:
#   docker build -f deploy/builder.Dockerfile --target runtime -t shiponce-runtime .
#   docker build -f deploy/builder.Dockerfile --target builder -t shiponce-builder .
#
# BASE may be any image of Debian 12. The stages up to `package` are the same as in deploy/Dockerfile, so that the
# images share their layers. Our own source comes last, so that a change to it makes one small new layer.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM $BASE AS python
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv tini tzdata \
 && rm -rf /var/lib/apt/lists/*

FROM python AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /requirements.txt

# The bytecode is never checked against its source's time, which copying between stages can change.
FROM python AS dependencies
COPY --from=requirements /requirements.txt /source/
COPY constraints.txt /source/
RUN python3 -m venv /opt/shiponce \
 && /opt/shiponce/bin/pip install --no-cache-dir --no-compile -c /source/constraints.txt -r /source/requirements.txt \
 && python3 -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/shiponce/lib

FROM dependencies AS package
COPY pyproject.toml README.md LICENSE /source/
COPY generated /source/generated
COPY services /source/services
RUN /opt/shiponce/bin/pip install --no-cache-dir --no-compile --no-deps --root /package /source \
 && python3 -m compileall -q -s /package -p / --invalidation-mode unchecked-hash /package

# These programs come from conda-forge, because Debian's packages are too old or missing. buildah supports heredocs
# since 1.33, and COPY --link since 1.41.
FROM dependencies AS conda
COPY deploy/conda_install.py /source/
RUN /opt/shiponce/bin/python /source/conda_install.py /opt/node 'nodejs 22.*' 'yarn 1.*' \
 && /opt/shiponce/bin/python /source/conda_install.py /opt/caddy 'caddy >=2.11,<3' \
 && /opt/shiponce/bin/python /source/conda_install.py /opt/build-tools 'buildah >=1.43,<2' 'crane >=0.21'

# This is the base image of every site and server. A build adds the app's files to it as a layer.
FROM python AS runtime
COPY --from=conda /opt/node /opt/node
COPY --from=conda /opt/caddy/bin/caddy /usr/local/bin/
RUN ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin/ \
 && printf '#!/bin/sh\nexec /opt/node/bin/yarn "$@"\n' > /usr/local/bin/yarn && chmod +x /usr/local/bin/yarn
# With -g, tini passes SIGTERM to the whole process group. A shell that starts the app would not pass it on.
ENTRYPOINT ["tini", "-g", "--"]

# Builds run in this image. It extends the runtime image, so that what a build compiles or installs also runs there.
# buildah does not start without netavark, though a build here never uses it.
FROM runtime AS builder
RUN apt-get update && apt-get install -y --no-install-recommends build-essential git netavark python3-dev zstd \
 && rm -rf /var/lib/apt/lists/*
COPY --from=conda /opt/build-tools /opt/build-tools
COPY --from=dependencies /opt/shiponce /opt/shiponce
# shiponce's virtual environment is not on PATH, so that an app's `python3` is the runtime image's. The build's pod
# starts the builder through the `shiponce-python` wrapper instead.
RUN ln -s /opt/build-tools/bin/buildah /opt/build-tools/bin/crane /usr/local/bin/ \
 && printf '#!/bin/sh\nexec /opt/shiponce/bin/python "$@"\n' > /usr/local/bin/shiponce-python \
 && chmod +x /usr/local/bin/shiponce-python \
 && mkdir -p /etc/containers/registries.conf.d \
 && echo 'unqualified-search-registries = ["docker.io"]' > /etc/containers/registries.conf \
 && echo '{"default": [{"type": "insecureAcceptAnything"}]}' > /etc/containers/policy.json
COPY --from=package /package /
# Corepack is in this folder, and so is whatever a build installs with `npm install --global`.
ENV PATH=$PATH:/opt/node/bin
WORKDIR /work
