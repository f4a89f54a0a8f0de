"""The limits of one command, and the message for exceeding each."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from shiponce.orchestrator.settings import OrchestratorSettings


@dataclass(frozen=True)
class Limits:
    """What a build's command or an app may use. Zero means no limit.

    The field names are stored in keepers' `launch` files, so they must not be renamed. Each message lacks its subject
    and its last full stop, so that it fits in "The app ...", as the description of an exit does.
    """

    kind: Literal["build", "app"]
    memory_bytes: int = 0
    processes: int = 0
    cpu_weight: int = 0
    disk_bytes: int = 0

    @classmethod
    def for_build(cls, settings: "OrchestratorSettings") -> Self:
        return cls(
            "build",
            memory_bytes=settings.build_memory_bytes,
            processes=settings.build_processes,
            cpu_weight=settings.build_cpu_weight,
            disk_bytes=settings.build_disk_bytes,
        )

    @classmethod
    def for_app(cls, settings: "OrchestratorSettings", has_limits: bool) -> Self:
        """An app that was built before there were limits may need any amount, so it only gets its share of the CPU."""
        if not has_limits:
            return cls("app", cpu_weight=settings.app_cpu_weight)
        return cls(
            "app",
            memory_bytes=settings.app_memory_bytes,
            processes=settings.app_processes,
            cpu_weight=settings.app_cpu_weight,
            disk_bytes=settings.app_disk_bytes,
        )

    @classmethod
    def for_container(cls, settings: "OrchestratorSettings", has_data: bool) -> Self:
        """podman enforces the other limits, and a container can write to no disk but its data folder."""
        return cls("app", disk_bytes=settings.app_disk_bytes if has_data else 0)

    def memory_message(self) -> str:
        limit = f"{size_text(self.memory_bytes)} of memory, which includes its files in /tmp and /dev/shm"
        return self._message(limit, "Make it use less", "MEMORY_BYTES")

    def processes_message(self) -> str:
        return self._message(f"{self.processes} processes and threads", "Make it start fewer", "PROCESSES")

    def disk_message(self) -> str:
        return self._message(f"{size_text(self.disk_bytes)} of disk space", "Make it write less", "DISK_BYTES")

    def _message(self, limit: str, advice: str, setting: str) -> str:
        name = f"SHIPONCE_{self.kind.upper()}_{setting}"
        ending = "Then publish it again"  # A release keeps the limits with which it was started.
        return f"exceeded its limit of {limit}. {advice}, or ask the platform's operator to raise {name}. {ending}"


def size_text(size: int) -> str:
    return f"{size / (1 << 30):.4g} GiB" if size >= 1 << 30 else f"{size / (1 << 20):.4g} MiB"
