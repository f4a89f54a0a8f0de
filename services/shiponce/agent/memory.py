"""What the server remembers about one agent between its calls."""

from dataclasses import dataclass
from typing import Literal

# An "upload" is a call that was too large to be read, so it may have been a publish or a preview.
Change = Literal["publish", "rollback", "preview", "promote", "upload"]
SideTool = Literal["previews", "domains", "data"]


@dataclass
class Memory:
    """Lets the tools tell the agent's own change from those of other callers. It is not kept across a restart."""

    # The deployment that carries the agent's last change, whoever started it.
    own_id: str = ""
    # Set while no deployment carries that change, because it was refused or replaced. It names the tool to call again.
    missing_change: Change | None = None
    # The deployment that the agent was last told to wait for. It is cleared once `wait` has reported its end.
    awaited_id: str = ""
    named_slug: bool = False  # Whether its last publish asked for a slug.
    has_set_variables: bool = False  # It is true from `set_variables` until a publish of the agent's has them.
    own_side_id: str = ""  # The deployment of its last change to previews, domains or data.
    # A tool whose change did not start, and the deployment that was running instead.
    refused_tool: tuple[SideTool, str] | None = None

    @property
    def knows_last_change(self) -> bool:
        """False until the agent's first change since a restart, or with a new token."""
        return bool(self.own_id or self.missing_change)

    def record_own_deployment(self, deployment_id: str) -> None:
        self.own_id = deployment_id
        self.missing_change = None

    def record_missing_change(self, change: Change) -> None:
        self.own_id = ""
        self.missing_change = change
