"""Packs the npm package, installs it as a user would, and runs Node programs that print lines of JSON."""

import asyncio
import functools
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress

from tests.support.paths import REPOSITORY
from tests.support.programs import need

# What every script can use. `failure` gives what a promise rejects with, as JSON.
PRELUDE = """
import fs from "node:fs";
import { changesLiveRelease, Client, DeploymentState, KeyScope, Operation, Scope } from "shiponce-client";
import { DomainNotVerifiedError, DomainTakenError } from "shiponce-client";
const given = JSON.parse(process.env.GIVEN);
const { baseUrl, token } = given;
const client = new Client({ baseUrl, token });
const print = (value) => console.log(JSON.stringify(value));
const story = (events) => events.map(({ kind }) => kind.value.text ?? DeploymentState[kind.value.state]);
const failure = (promise) => promise.then(() => "no error", (error) => ({ ...error, message: error.message }));
"""


class NpmPackage:
    """The packed client, in a partial copy of the repository."""

    def __init__(self, copy):
        self._copy = copy
        self._copy_folder("protos")
        client = self._copy_folder("clients/typescript")
        npm(client, "install")
        npm(client, "pack")
        # Only the tarball is left, so nothing can depend on a file that it lacks.
        for name in ("node_modules", "dist", "src"):
            shutil.rmtree(client / name)

    @functools.cached_property
    def consumer(self):
        """A project that has installed the packed client, for the tests' own scripts."""
        return self.build("tests/system/typescript/consumer")

    def start_script(self, script, **given):
        """For an `async with`. The script finds the keyword arguments, such as `baseUrl` and `token`, in `given`."""
        command = ["node", "--input-type=module", "--eval", PRELUDE + script]
        return running(*command, cwd=self.consumer, GIVEN=json.dumps(given, default=str))

    def build(self, folder):
        """Copies a project that depends on the tarball, installs and builds it, and returns the copy."""
        project = self._copy_folder(folder)
        npm(project, "install")
        npm(project, "run", "build")
        return project

    def _copy_folder(self, folder):
        made_by_npm = shutil.ignore_patterns("node_modules", "dist", "gen", "*.tgz")
        return shutil.copytree(REPOSITORY / folder, self._copy / folder, ignore=made_by_npm)


def npm(folder, *arguments):
    command = [need("npm"), *arguments, "--no-audit", "--no-fund", "--prefer-offline"]
    step = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert step.returncode == 0, step.stdout + step.stderr


@asynccontextmanager
async def running(*command, cwd=None, **environment):
    """A process that ends with the block."""
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, limit=1 << 20
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def read(process, count):
    return [json.loads(await process.stdout.readline()) for _ in range(count)]


async def rest(process):
    """The messages that are still to come, and the exit status."""
    return [json.loads(line) async for line in process.stdout], await process.wait()
