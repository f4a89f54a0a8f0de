# One image for both services. From the repository's root:
#   docker build -f deploy/Dockerfile -t shiponce .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY generated generated
COPY services services
RUN python -m venv /opt/shiponce \
 && /opt/shiponce/bin/pip install --no-cache-dir --constraint constraints.txt .
# These programs are fetched during the build, so that a container downloads nothing as it starts.
RUN SHIPONCE_CACHE_DIR=/opt/shiponce/programs \
    /opt/shiponce/bin/python -c "from shiponce.programs import find; find('caddy'); find('bwrap')" \
 && rm -rf /opt/shiponce/programs/index

FROM python:3.11-slim-bookworm
RUN groupadd --gid 10001 shiponce \
 && useradd --uid 10001 --gid 10001 --home-dir /var/lib/shiponce --shell /usr/sbin/nologin shiponce \
 && install -d -m 0700 -o shiponce -g shiponce /var/lib/shiponce \
 && apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/shiponce /opt/shiponce
ENV PATH=/opt/shiponce/bin:$PATH \
    SHIPONCE_CACHE_DIR=/opt/shiponce/programs \
    SHIPONCE_DATA_DIR=/var/lib/shiponce
# The user is given as a number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/shiponce
EXPOSE 7411 7412 7480
# tini reaps the processes that builds leave behind.
ENTRYPOINT ["tini", "--", "shiponce"]
CMD ["serve", "publish"]
