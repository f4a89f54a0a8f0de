"""What the server remembers about one agent between its calls."""

from dataclasses import dataclass
from typing import Literal

Change = Literal["publish", "rollback"]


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

    @property
    def knows_last_change(self) -> bool:
        """False until the agent's first publish or rollback since a restart, or with a new token."""
        return bool(self.own_id or self.missing_change)

    def record_own_deployment(self, deployment_id: str) -> None:
        self.own_id = deployment_id
        self.missing_change = None

    def record_missing_change(self, change: Change) -> None:
        self.own_id = ""
        self.missing_change = change
