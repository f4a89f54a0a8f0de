"""A real S3 server on loopback, with dummy keys."""

import json
from contextlib import contextmanager

import httpx2
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.daemons import daemon
from tests.support.ports import free_port

BUCKET = "sources"


@contextmanager
def s3_server(folder):
    """Gives the AWS_* variables that reach it. With an endpoint and keys, no client looks for a metadata service."""
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    keys = {"accessKey": "dummy", "secretKey": "dummy-secret"}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
    }
    config = {name.lower(): value for name, value in variables.items() if name != "AWS_ALLOW_HTTP"}
    once = {"max_retries": 0}

    def is_ready():
        try:
            httpx2.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/", trust_env=False)
            S3Store(BUCKET, config=config, client_options={"allow_http": True}, retry_config=once).put("ready", b"x")
        except (httpx2.HTTPError, BaseError, OSError):
            return False
        return True

    options = {
        **ports,
        **{"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1", "master.telemetry": "false"},
        **{"dir": ".", "master.volumeSizeLimitMB": 64, "volume.max": 30, "volume.minFreeSpace": 0},
        **{"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0, "master.raftHashicorp": "true"},
        **{"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"},
    }
    with daemon(folder, "weed", "server", *(f"-{key}={value}" for key, value in options.items()), is_ready=is_ready):
        yield variables
