"""Decides from a source's files how to build and run it. Every back end that builds sources uses these rules.

Detection only reads the source. It runs nothing, and knows nothing of the host. `table.py` has the order of the rules.
"""

from shiponce.orchestrator.detect.description import describe
from shiponce.orchestrator.detect.output import OutputFinder
from shiponce.orchestrator.detect.plans import (
    BuildCommand,
    BuildPlan,
    ContainerPlan,
    InstallCommand,
    ProcessPlan,
    StaticSitePlan,
    Toolchain,
)
from shiponce.orchestrator.detect.release_and_data import require_plain_folder
from shiponce.orchestrator.detect.table import plan_for, settings_for

__all__ = [
    "BuildCommand",
    "BuildPlan",
    "ContainerPlan",
    "InstallCommand",
    "OutputFinder",
    "ProcessPlan",
    "StaticSitePlan",
    "Toolchain",
    "describe",
    "plan_for",
    "require_plain_folder",
    "settings_for",
]
