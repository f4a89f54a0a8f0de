"""What everyone saw during a run. Plain data: the checkers read nothing else. Times are this host's clock."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import NamedTuple

TERMINAL = ("SUCCEEDED", "FAILED", "CANCELLED")
# These change an app's previews or custom domains, and leave its live release alone.
ROUTE_OPERATIONS = ("PREVIEW", "REMOVE_PREVIEW", "ADD_DOMAIN", "REMOVE_DOMAIN")
SERVICE = "service"  # The credential of a call that uses the service token.


class Edit(NamedTuple):
    """A source. Its front page is its name, and its build prints "line 1" to "line <lines>"."""

    name: str
    lines: int = 0
    # BUILD or UNHEALTHY, if it is made to fail.
    fails: str = ""
    is_process: bool = False


@dataclass
class Call:
    """One try of a request, on one replica. A deployment that it starts has its `id` as `requested_by`."""

    id: str
    method: str  # an operation in lower case, cancel or read
    project: str
    began: float
    request_id: str = ""
    source: str = ""
    slug: str = ""
    policy: str = "reject"  # reject, queue or replace. It is "force" for a suspend or a forced rollback.
    credential: str = SERVICE  # or the id of a key
    region: str | None = ""  # The value of a publish's one label. It is empty for no label, and None to keep it.
    target: str = ""  # The id of the preview to promote or remove, or the domain to add or remove.
    # accepted, joined, refused, slug taken, domain taken, suspended, unauthenticated,
    # rejected (any other definite no), read, or unknown
    answer: str = "unknown"
    deployment: str = ""  # that the answer names, or that is to be cancelled
    state: str = ""  # of the snapshot in the answer
    same_inputs: bool = False
    ended: float = float("inf")


class Event(NamedTuple):
    sequence: int
    state: str = ""
    text: str = ""  # a line; in an app's log, the deployment's id
    time: float = 0


@dataclass
class Watch:
    """One stream, as it arrived, with none of the SDK's tidying."""

    key: str  # a deployment's id, or an app's
    after: int
    events: list[Event] = field(default_factory=list)
    ended: float = float("inf")  # when the terminal event came


class Visit(NamedTuple):
    slug: str  # or, in `route_visits`, a preview's name or a domain
    began: float
    ended: float
    status: int  # 0 if the connection failed
    page: str


@dataclass
class Deployment:
    """As the database holds it once the run is over."""

    id: str
    project: str
    number: int
    state: str
    last_sequence: int
    events: list[Event]
    operation: str = "PUBLISH"
    slug: str = ""
    source: str = ""
    requested_by: str = ""
    failure: str = ""
    message: str = ""
    replaced_by: str = ""
    region: str = ""
    url: str = ""
    credential: str = SERVICE
    route: str = ""
    restored: str = ""

    @property
    def has_release(self):
        """Whether its success puts a release online. The resume of an app that was never live does not."""
        if self.operation in ("DELETE", "SUSPEND", *ROUTE_OPERATIONS):
            return False
        return self.operation != "RESUME" or bool(self.source)

    def entered(self, *states):
        return next((event.time for event in self.events if event.state in states), float("inf"))


class Commit(NamedTuple):
    """A transaction that touched an app, as triggers saw it. It became visible between `time` and the next's."""

    time: float
    replica: str  # the process that sent it
    # The claim as it left it.
    running: str
    fence: int
    owner: str  # a process, as in `replica`
    heartbeat: float
    slugs: frozenset[str] = frozenset()
    events: tuple[tuple[str, int], ...] = ()  # each row's deployment and last sequence
    waiting: str = ""
    is_suspended: bool = False


class Renewal(NamedTuple):
    """A replica renewed its own row. Unless it does so again by `resume_time`, others may resume its deployments."""

    time: float
    resume_time: float


class Sighting(NamedTuple):
    """From inside the orchestrator: `started`, a call that it `admitted`, or work that `began` or `ended`.

    Also from the `command` back end's script, each time that it `ran`. Both note when traffic is to be `moved`.
    """

    what: str
    time: float
    step: str = ""  # build, release, remove or suspend
    project: str = ""
    deployment: str = ""
    fence: int = 0
    arrived: float = 0  # of a call


class Delivery(NamedTuple):
    """A webhook, as the receiver got it."""

    time: float
    id: str
    payload: dict
    is_signed: bool = True
    is_accepted: bool = True


class Revocation(NamedTuple):
    """When an operator first asked to revoke a key, and when a try was answered."""

    began: float
    ended: float = float("inf")


class AuditEntry(NamedTuple):
    """An entry of the audit log that says that a deployment was started."""

    deployment: str
    project: str
    action: str
    credential: str
    time: float


class Fault(NamedTuple):
    target: str
    kind: str
    began: float
    ended: float


@dataclass
class History:
    ttl: float
    backend: str = "local"
    edits: dict[str, Edit] = field(default_factory=dict)  # by digest
    calls: list[Call] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    app_watches: list[Watch] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    route_visits: list[Visit] = field(default_factory=list)
    revocations: dict[str, Revocation] = field(default_factory=dict)  # by the key's id
    faults: list[Fault] = field(default_factory=list)
    deliveries: list[Delivery] | None = None  # This is None if webhooks are off.
    # Deployments whose callers ran out of patience.
    given_up: list[str] = field(default_factory=list)

    deployments: dict[str, Deployment] = field(default_factory=dict)
    app_logs: dict[str, list[Event]] = field(default_factory=dict)
    commits: dict[str, list[Commit]] = field(default_factory=dict)  # by app, in order
    renewals: dict[str, list[Renewal]] = field(default_factory=dict)  # by process, in order
    sightings: list[Sighting] = field(default_factory=list)
    audit: list[AuditEntry] = field(default_factory=list)

    def forced_ids(self):
        """The suspends and forced rollbacks. The calls say which they are, so a wrong column cannot excuse one."""
        forcing = {call.id for call in self.calls if call.policy == "force"}
        return {one.id for one in self.deployments.values() if one.requested_by in forcing}

    def successes(self, with_routes=False):
        """For each app, its deployments that succeeded, in order. Those that only change routes must be asked for."""
        by_app = {}
        for one in sorted(self.deployments.values(), key=lambda one: one.number):
            if one.state == "SUCCEEDED" and (with_routes or one.operation not in ROUTE_OPERATIONS):
                by_app.setdefault(one.project, []).append(one)
        return by_app.values()

    def terms(self):
        """Where and when each page may be live: from the start of its release to the end of the next."""
        terms = defaultdict(list)
        for releases in self.successes():
            for one, following in pairwise([*releases, None]):
                if one.has_release:
                    term = one, one.entered("RELEASING"), following.entered("SUCCEEDED") if following else inf
                    terms[self.edits[one.source].name].append(term)
        return terms
