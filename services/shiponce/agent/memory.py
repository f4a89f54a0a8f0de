"""What the server remembers about one agent between its calls."""

from dataclasses import dataclass
from typing import Literal

# An "upload" is a call that was too large to be read, so it may have been a publish or a preview.
Change = Literal["publish", "rollback", "preview", "promote", "upload"]
SideTool = Literal["previews", "domains", "data"]


@dataclass
class Memory:
    """Lets the tools tell the agent's own change from those of other callers. It is not kept across a restart.

    It remembers two things apart, so that adding a domain does not make it forget a publish: the agent's last `Change`,
    and its last call of a `SideTool`. Each has two fields, of which at most one is set: one if a deployment carries it,
    and one if none does. `outcomes.describe` gives the order in which they decide the advice.
    """

    # The deployment that carries the agent's last change, whoever started it.
    own_id: str = ""
    # Set while no deployment carries that change, because it was refused or replaced. It names the tool to call again.
    missing_change: Change | None = None

    # The deployment that carries its last change to previews, domains or data.
    own_side_id: str = ""
    # Set if that change did not start. It names the tool, and the deployment that was running instead.
    refused_tool: tuple[SideTool, str] | None = None

    # What `wait` waits for by default: the deployment that the agent was last told to wait for, by either kind of tool.
    # It is cleared once `wait` has reported its end.
    awaited_id: str = ""
    named_slug: bool = False  # Whether its last publish asked for a slug.
    has_set_variables: bool = False  # It is true from `set_variables` until a publish of the agent's has them.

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
