"""The sources that the tests publish. They are tiny, because the node is slow."""

import json
from pathlib import Path

from tests.support.programs import need


def site(page):
    return {"index.html": page}


def server(page, start="python3 server.py", build="true"):
    """The page "broken" is served with the status 500."""
    return {
        "shiponce.toml": f"build = {json.dumps(build)}\nstart = {json.dumps(start)}\n",
        "server.py": Path(__file__).with_name("sample_server.py").read_text(),
        "page": page,
    }


def container(page):
    """The page is written by a RUN step, so it exists only if buildah ran that step."""
    dockerfile = f"""
FROM scratch
COPY --chmod=755 busybox /bin/busybox
RUN ["/bin/busybox", "sh", "-c", "busybox mkdir /site && echo -n {page} > /site/index.html"]
CMD ["/bin/busybox", "sh", "-c", "exec busybox httpd -f -p $PORT -h /site"]
"""
    return {"Dockerfile": dockerfile, "busybox": need("busybox").read_bytes()}
