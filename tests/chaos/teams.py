"""The people and agents who work on one app. They act in rounds, and a round is over when its deployments are."""

import asyncio
import uuid

from tests.chaos import edits
from tests.chaos.world import PATIENCE_SECONDS, TTL_SECONDS

SHARED_SLUGS = ("shared-a", "shared-b", "shared-c")
POLICIES = ("reject", "queue", "replace")
REGIONS = ("", "eu", "us", None, None)  # None keeps the label.


class Team:
    def __init__(self, project, callers, history, random, runs_processes):
        self.project, self.slugs = project, (project, f"{project}-new")
        self._callers, self._history, self._random, self._runs_processes = callers, history, random, runs_processes
        self._has_slug = False
        self._awaited = set()

    async def work(self, is_done):
        rounds = {self._publish: 8, self._press_at_once: 3, self._race: 5, self._insist: 3, self._cancel: 2}
        rounds |= {self._roll_back: 2, self._rename: 1.5, self._delete: 0.5}
        while not is_done():
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._random.choices(list(rounds), list(rounds.values()))[0]()
            except TimeoutError:
                self._history.given_up += self._awaited or [f"a request for {self.project}"]

    async def _publish(self, policy="reject", source=None, **details):
        await self._follow(await self._start(policy, source, **details))

    async def _press_at_once(self):
        """The same edit from three places, of which two are one request, sent twice. The third packs it anew."""
        edit, archive = self._choose_edit()
        sources = [await self._callers.upload(edit, each) for each in (archive, edits.repacked(archive))]
        policy, slug = self._random.choice(POLICIES), self._slug()
        twin = {"source": sources[0], "request_id": str(uuid.uuid4()), "region": self._random.choice(REGIONS)}
        third = {"source": sources[1], "region": self._random.choice([twin["region"], None])}
        await _together(self._publish(policy, slug=slug, **details) for details in (twin, twin, third))

    async def _race(self):
        others = [self._publish(self._random.choice(POLICIES)) for _ in range(self._random.randint(2, 3))]
        if self._random.random() < 0.3:
            others.append(self._random.choice([self._roll_back, self._rename, self._delete, self._cancel])())
        await _together(self._soon(other) for other in others)

    async def _insist(self):
        """Publishes over and over while it is refused, and so meets a claim in the moment after it has expired."""
        slow = edits.built(self._callers.name("edit"), 1, pause=self._random.choice([0, 0.2, TTL_SECONDS]))
        first, source = await self._start("reject", await self._callers.upload(*slow)), await self._edit()
        while (second := await self._start("reject", source)).answer == "refused":
            await asyncio.sleep(TTL_SECONDS / 10)
        await _together([self._follow(first), self._follow(second)])

    async def _cancel(self):
        call = await self._start("queue")
        if call.deployment:
            cancel = self._callers.request("cancel", self.project, deployment=call.deployment)
            await _together([self._follow(call), self._soon(cancel)])

    async def _roll_back(self):
        await self._follow(await self._callers.request("rollback", self.project))

    async def _rename(self):
        await self._follow(await self._callers.request("rename", self.project, slug=self._new_slug()))

    async def _delete(self):
        await self._follow(await self._callers.request("delete", self.project))
        self._has_slug = False

    async def _start(self, policy, source=None, **details):
        details.setdefault("slug", self._slug())
        details.setdefault("region", self._random.choice(REGIONS))
        source = source or await self._edit()
        call = await self._callers.request("publish", self.project, source=source, policy=policy, **details)
        self._has_slug = bool(call.deployment)
        return call

    async def _follow(self, call):
        if call.deployment:
            self._awaited.add(call.deployment)
            await self._callers.watch(call.deployment)
            self._awaited.discard(call.deployment)

    async def _edit(self):
        return await self._callers.upload(*self._choose_edit())

    def _choose_edit(self):
        return edits.choose(self._random, self._callers.name("edit"), self._runs_processes)

    def _slug(self):
        return "" if self._has_slug and self._random.random() < 0.97 else self._new_slug()

    def _new_slug(self):
        return self._random.choice([*self.slugs, self._random.choice(SHARED_SLUGS)])

    async def _soon(self, action):
        try:
            await asyncio.sleep(self._random.choice([0, 0, 0.02, 0.1]))
            await action
        finally:
            action.close()


async def _together(actions):
    async with asyncio.TaskGroup() as group:
        for action in actions:
            group.create_task(action)
