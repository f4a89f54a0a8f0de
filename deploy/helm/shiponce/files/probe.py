# The kubelet's own gRPC probe cannot speak TLS. Arguments: the address, and a name that the certificate has.
import os
import sys
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

# The certificate is sent only to a service that asks for one.
own = "CLIENT_" if os.environ.get("SHIPONCE_TLS_CLIENT_CERT_FILE") else ""
files = [Path(os.environ[f"SHIPONCE_TLS_{name}_FILE"]) for name in ("CA", f"{own}KEY", f"{own}CERT")]
trust = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
options = [("grpc.ssl_target_name_override", sys.argv[2]), ("grpc.enable_http_proxy", 0)]
with grpc.secure_channel(sys.argv[1], trust, options) as channel:
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
sys.exit(answer.status != health_pb2.HealthCheckResponse.SERVING)
