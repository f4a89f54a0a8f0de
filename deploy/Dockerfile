# One image for both services. From the repository's root:
#   docker build -f deploy/Dockerfile -t shiponce .
#
# BASE may be any image of Debian 12. The stages up to `package` are the same as in builder.Dockerfile, so that the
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

# Caddy and bubblewrap are fetched during the build. The image has no pasta, which gives apps networks of their own.
FROM dependencies AS programs
COPY services/shiponce/programs.py services/shiponce/problems.py /source/shiponce/
RUN SHIPONCE_CACHE_DIR=/opt/shiponce/programs PYTHONPATH=/source \
    /opt/shiponce/bin/python -c "from shiponce.programs import find; find('caddy'); find('bwrap')" \
 && rm -rf /opt/shiponce/programs/index

FROM dependencies
RUN groupadd --gid 10001 shiponce \
 && useradd --uid 10001 --gid 10001 --home-dir /var/lib/shiponce --shell /usr/sbin/nologin shiponce \
 && install -d -m 0700 -o shiponce -g shiponce /var/lib/shiponce
COPY --from=programs /opt/shiponce/programs /opt/shiponce/programs
COPY --from=package /package /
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
