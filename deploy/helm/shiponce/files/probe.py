# The readiness probe for a service that uses TLS, which the kubelet's own gRPC probe cannot speak.
# Arguments: the address, a host name that the certificate has, and the gRPC service whose health to ask for.
import os
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

address, host_name, service = sys.argv[1:]
# Without a client certificate, the probe offers the server's own. It is sent only to a service that asks for one.
prefix = "CLIENT_" if os.environ.get("SHIPONCE_TLS_CLIENT_CERT_FILE") else ""
files = [Path(os.environ[f"SHIPONCE_TLS_{name}_FILE"]) for name in ("CA", f"{prefix}KEY", f"{prefix}CERT")]
trust = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
options = [("grpc.ssl_target_name_override", host_name), ("grpc.enable_http_proxy", 0)]
with grpc.secure_channel(address, trust, options) as channel:
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=5)
sys.exit(answer.status != health_pb2.HealthCheckResponse.SERVING)
