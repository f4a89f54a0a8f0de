"""The settings that only the kubernetes back end reads."""

from typing import Annotated, Any, Literal

from pydantic import Field, FilePath

from shiponce.settings import Settings

Name = Annotated[str, Field(pattern=r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$")]
RegistryPath = Annotated[str, Field(pattern=r"^[\w.-]+(:\d+)?(/[a-z0-9._-]+)*$")]


class KubernetesSettings(Settings):
    """The SHIPONCE_KUBERNETES_* settings, which the Helm chart sets from its values."""

    kubernetes_config: FilePath | None = None  # Without it, the pod's service account is used.
    kubernetes_apps_namespace: Name = "shiponce-apps"
    kubernetes_builds_namespace: Name = "shiponce-builds"

    kubernetes_registry: str = Field("", pattern=r"^([\w.-]+(:\d+)?(/[a-z0-9._-]+)*)?$")
    kubernetes_registry_insecure: bool = False
    kubernetes_single_repository: bool = False
    kubernetes_delete_images: bool = True
    kubernetes_registry_mirrors: dict[RegistryPath, RegistryPath] = Field({})
    kubernetes_max_builds: int = Field(0, ge=0)  # With zero, builds do not queue, and only a quota can limit them.
    kubernetes_builder_image: str = ""
    kubernetes_runtime_image: str = ""
    # The operator creates these Secrets. The first two are in the builds' namespace, and the third is in both.
    kubernetes_source_secret: Name = ""
    kubernetes_push_secret: Name = ""
    kubernetes_pull_secret: Name = ""

    kubernetes_ingress_class: Name = ""
    kubernetes_ingress_annotations: dict[str, str] = Field({})
    kubernetes_ingress_tls_secret: Name = ""
    kubernetes_ingress_address: str = Field("", pattern=r"^(https?://[^/?#@ ]+/?)?$")
    # The cert-manager issuer of custom domains' certificates. Without one, they get no certificate.
    kubernetes_certificate_issuer: Name = ""
    kubernetes_certificate_issuer_kind: Literal["ClusterIssuer", "Issuer"] = "ClusterIssuer"
    # Traefik applies changes at most every 2 seconds, and ingress-nginx about every 4.
    kubernetes_ingress_delay_seconds: float = Field(5, ge=0, le=600)
    # Whether the orchestrator sends health checks to pods itself. The default is off because an orchestrator outside
    # the cluster cannot reach pods. The chart turns it on, and adds the network policy that it needs.
    kubernetes_direct_checks: bool = False
    kubernetes_runtime_class: Name = ""
    kubernetes_app_replicas: int = Field(1, ge=1, le=100)
    kubernetes_app_resources: dict[str, Any] = Field(
        {
            "requests": {"cpu": "20m", "memory": "64Mi", "ephemeral-storage": "64Mi"},
            "limits": {"cpu": "1", "memory": "512Mi", "ephemeral-storage": "1Gi"},
        }
    )
    kubernetes_build_resources: dict[str, Any] = Field(
        {
            "requests": {"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "2Gi"},
            "limits": {"cpu": "2", "memory": "4Gi", "ephemeral-storage": "20Gi"},
        }
    )
