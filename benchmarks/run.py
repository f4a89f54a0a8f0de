"""`make bench`: shiponce, DBOS and Temporal on the same workloads, then the release, tenants, scale and the rest.

Usage: python run.py [compare] [release] [tenants] [scale] [network] [edit] [listings] [kubernetes] [OPTION]...

It prints the tables, and writes results.json and chart.png to results/.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure

import turns
from edit import CASES
from harness import REPS, summary
from shiponce import programs
from shiponce.dev.postgres import Postgres
from tests.support import released
from tests.support.released import TODAY

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
TEMPORAL = programs.Program("temporalio-cli", "1", "1")
# The share of each rate that must be left with a key, tenants and limits.
TENANTS_TARGET = 0.9


class Row(NamedTuple):
    title: str
    figure: str
    must: float
    # Each system's workloads; the best of them counts.
    workloads: dict[str, tuple[str, ...]]

    @property
    def our_workload(self) -> str:
        return self.workloads["shiponce"][0]

    @property
    def lower_is_better(self) -> bool:
        return self.figure.endswith("_ms")

    def best(self, results: dict, system: str) -> float:
        medians = [results[system][name]["median"] for name in self.workloads[system]]
        return (min if self.lower_is_better else max)(median[self.figure] for median in medians)

    def lead(self, results: dict) -> float:
        ours, *peers = (self.best(results, system) for system in SYSTEMS)
        return min(peers) / ours if self.lower_is_better else ours / max(peers)


SYSTEMS = ("shiponce", "DBOS", "Temporal")
ROWS = [
    Row(title, figure, must, dict(zip(SYSTEMS, workloads, strict=True)))
    for title, figure, must, *workloads in [
        ("Deployments a second", "per_s", 4, ("w1_32",), ("w1_dedup_32",), ("w1_each_32",)),
        ("Refusals a second", "per_s", 3, ("w2",), ("w2_dedup",), ("w2",)),
        ("Log lines a second", "per_s", 15, ("w3",), ("w3",), ("w3_each", "w3_batched")),
        ("p99 ms, line to 100 watchers", "p99_ms", 5, ("w4_hundred",), ("w4_hundred",), ("w4_hundred",)),
    ]
]


def script_environment(server_pid: int, database_url: str) -> dict[str, str]:
    environment = os.environ | {"SERVER_PID": str(server_pid), "DATABASE_URL": database_url}
    environment |= {"PYTHONPATH": str(HERE.parent), "GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "ERROR"}
    return environment | {"TODAYS_PYTHON": sys.executable}


def measure(script: str, workloads: list[str], reps: int, server_pid: int, database_url: str = "") -> dict:
    print(f"Measuring {script}", file=sys.stderr)
    environment = script_environment(server_pid, database_url) | {"REPS": str(reps)}
    return json.loads(subprocess.check_output([TODAY.python, HERE / script, *workloads], env=environment))


def on_postgres(script: str, workloads: list[str], reps: int) -> dict:
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as postgres:
        return measure(script, workloads, reps, postgres.process.pid, postgres.url())


@contextmanager
def side(script: str, python: Path = TODAY.python, **variables: str) -> Iterator[turns.Side]:
    """One of two set-ups that are measured in turns, with a PostgreSQL server of its own."""
    print(f"Measuring {script}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as postgres:
        environment = script_environment(postgres.process.pid, postgres.url()) | variables
        with turns.started([python, HERE / script], environment) as running:
            yield running


@contextmanager
def temporal_server() -> Iterator[int]:
    programs.PROGRAMS["temporal"] = TEMPORAL
    environment = os.environ | {"PATH": f"{programs.find('temporal').parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["sh", HERE / "temporal_server.sh", f"{folder}/temporal.db"]
        with subprocess.Popen(command, env=environment, stdout=sys.stderr) as server:
            try:
                while True:
                    assert server.poll() is None, "Temporal did not start. Is port 17233 free?"
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", 17233)) == 0:
                            break
                    time.sleep(0.2)
                time.sleep(3)  # it listens before its namespace exists
                yield server.pid
            finally:
                server.terminate()


def one_round() -> dict:
    """Each workload runs twice and the second counts, so that no system is measured cold."""
    names = {system: [name for row in ROWS for name in row.workloads[system]] for system in SYSTEMS}
    results = {"shiponce": on_postgres("ours.py", [], 2), "DBOS": on_postgres("dbos_peer.py", names["DBOS"], 2)}
    with temporal_server() as pid:
        results["Temporal"] = measure("temporal_peer.py", names["Temporal"], 2, pid)
    return {
        system: {name: summary(found["runs"][1:]) if isinstance(found, dict) else found for name, found in own.items()}
        for system, own in results.items()
    }


def compare() -> dict:
    """The systems take turns, so that a slow minute on the machine costs one run of one system, and not all three."""
    rounds = [one_round() for _ in range(REPS)]
    results = {
        system: {
            name: summary([each[system][name]["median"] for each in rounds]) if isinstance(result, dict) else result
            for name, result in rounds[0][system].items()
        }
        for system in SYSTEMS
    }

    print("\n| Workload |", " | ".join(SYSTEMS), "| Lead | In each round | Target |\n|---|" + "--:|" * 6)
    for row in ROWS:
        figures = " | ".join(_number(row.best(results, system)) for system in SYSTEMS)
        leads = ", ".join(f"{row.lead(each):.1f}" for each in rounds)
        print(f"| {row.title} | {figures} | {row.lead(results):.1f}x | {leads} | {row.must}x |")
    for row, floor in zip(ROWS, ("floor_w1", "floor_w2"), strict=False):
        most = results["shiponce"][floor]["median"]["per_s"]
        print(f"{row.title} with no database: {most:,.0f}; shiponce reaches {row.best(results, 'shiponce') / most:.0%}")
    draw(results)
    return results


def draw(results: dict) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for row, axes in zip(ROWS, figure.subplots(2, 2).flat, strict=True):
        values = [row.best(results, system) for system in SYSTEMS]
        bars = axes.barh(SYSTEMS, values, color=["#2f6fed", "#aab1bd", "#aab1bd"])
        axes.bar_label(bars, [_number(value) for value in values], padding=4)
        axes.set_title(row.title + (" (lower is better)" if row.lower_is_better else ""), loc="left", fontsize=11)
        axes.set(xticks=[], xlim=(0, max(values) * 1.18))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(RESULTS / "chart.png", dpi=110)


def comparison(first: list[float], second: list[float]) -> tuple[float, str]:
    """Compares two set-ups, given one measurement of each in each round.

    Returns the median of the ratios first/second, and four Markdown cells: the two medians, that ratio, and the range
    from the ratios' first quartile to their third.
    """
    ratios = sorted(ours / theirs for ours, theirs in zip(first, second, strict=True))
    quarter = len(ratios) // 4
    figures = f"{_number(median(first))} | {_number(median(second))} | {median(ratios):.2f}"
    return median(ratios), f"{figures} | {ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f}"


def ratio_cells(row: Row, runs: dict) -> tuple[float, str]:
    """The comparison of two sides on one workload, with the workload's title as its first cell."""
    first, second = ([run[row.figure] for run in own[row.our_workload]] for own in runs.values())
    ratio, cells = comparison(first, second)
    return ratio, f"{row.title} | {cells}"


def release(rounds: int) -> dict:
    """Today's SDK and Publish service against the release's."""
    with tempfile.TemporaryDirectory() as folder:
        released.install(old := released.Environment(Path(folder)))
        with side("ours.py") as today, side("ours.py", old.python) as earlier:
            runs = turns.in_turns({"today": today, "released": earlier}, [row.our_workload for row in ROWS], rounds)

    print(f"\n| Workload | Today | {released.COMMIT[:7]} | Ratio | Middle half of the ratios |\n|---|--:|--:|--:|--:|")
    for row in ROWS:
        print(f"| {ratio_cells(row, runs)[1]} |")
    return {"release": runs}


def tenants(count: int, rounds: int) -> dict:
    """The rates with tenants' keys and limits, against those with the service token and no tenants."""
    rows = [row for row in ROWS if not row.lower_is_better]
    with side("tenants.py", TENANTS=str(count)) as with_tenants, side("tenants.py", TENANTS="0") as plain:
        runs = turns.in_turns({"tenants": with_tenants, "plain": plain}, [row.our_workload for row in rows], rounds)

    print("\n| Workload | Key, tenants and limits | Service token | Ratio | Middle half | Target | Holds |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for row in rows:
        ratio, cells = ratio_cells(row, runs)
        print(f"| {cells} | {TENANTS_TARGET:.2f} | {'yes' if ratio >= TENANTS_TARGET else 'NO'} |")
    return {"tenants": runs}


def scale() -> dict:
    results = on_postgres("scale.py", [], REPS)
    print("\n| Case | Figures |\n|---|---|")
    for name, result in results.items():
        if isinstance(result, dict):
            shown = {key: value for key, value in result["median"].items() if key not in ("load1", "other_cores")}
            figures = (f"{key} {_number(value)}" for key, value in shown.items() if not key.startswith("search/"))
            print(f"| {name} |", ", ".join(figures), "|")
    print_searches(results["stored_1000000"]["median"])
    return {"scale": results}


def listings() -> dict:
    """The filtered listings that `scale` also measures, without the rest of it."""
    results = on_postgres("listings.py", [], REPS)
    print_searches(results["listings"]["median"])
    return {"listings": results}


def print_searches(figures: dict) -> None:
    """A search's figures have names such as "search/apps/a tenant/whole_ms"."""
    searches: dict[tuple[str, ...], list[str]] = {}
    for key, value in figures.items():
        if key.startswith("search/"):
            searches.setdefault(tuple(key.split("/")[1:3]), []).append(_number(value))
    print("\n| Listing | Filter | Matches | First page, ms | Whole search, ms | Pages |\n|---|---|--:|--:|--:|--:|")
    for names, cells in searches.items():
        print(f"| {' | '.join([*names, *cells])} |")


def network() -> dict:
    """Requests through the gateway to an app with a network of its own, against one on the host's network."""
    results = on_postgres("network.py", [], REPS)
    print("\n| Page | Figure | Own network | Host's | Ratio | Middle half of the rounds |\n|---|---|" + "--:|" * 4)
    for page, runs in results.items():
        for figure, title in (("per_s", "Requests a second"), ("p99_ms", "p99 ms"), ("cpu_us", "CPU µs a request")):
            own, hosts = ([run[figure] for run in runs[mode]] for mode in ("isolated", "host"))
            print(f"| {page} | {title} | {comparison(own, hosts)[1]} |")
    return {"network": results}


def edit(apps: list[str], rounds: int) -> dict:
    """From a one-line edit until it is served, against the same app's bare build or start-up."""
    results = on_postgres("edit.py", apps, rounds)
    print("\n| App | Bare, s | Target, s | Served, s | Command ended, s | Work after, s | Holds | Margins, s |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    for app, runs in results.items():
        figures = ("bare_s", "target_s", "served_s", "exited_s", "background_s")
        medians = [median(run[figure] for run in runs) for figure in figures]
        margins = [run["target_s"] - run["served_s"] for run in runs]
        holds = "yes" if median(margins) >= 0 else "NO"
        cells = [app, *(f"{each:.2f}" for each in medians), holds, ", ".join(f"{each:+.2f}" for each in margins)]
        print(f"| {' | '.join(cells)} |")
    return {"edit": results}


def kubernetes() -> dict:
    """A publish's time and the orchestrator's memory on the kubernetes back end, with few apps and with many."""
    results = on_postgres("kubernetes_scale.py", [], REPS)
    print("\n| Figure |", " | ".join(f"{int(size):,} apps" for size in results), "|\n|---|" + "--:|" * len(results))
    for figure in next(iter(results.values())):
        if figure != "runs":
            print(f"| {figure} |", " | ".join(_number(result[figure]) for result in results.values()), "|")
    return {"kubernetes": results}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument(
        "parts",
        nargs="*",
        help="compare, release, tenants, scale, network, edit (the defaults), listings or kubernetes",
    )
    parser.add_argument("--app", action="append", choices=CASES, default=[], help="an app for edit. Default: all")
    parser.add_argument(
        "--rounds", type=int, help=f"for release and tenants (default: {turns.ROUNDS}) and edit (default: {2 * REPS})"
    )
    parser.add_argument("--tenants", type=int, default=1, help="how many share the apps. Default: %(default)s")
    arguments = parser.parse_args()
    if (arguments.rounds is not None and arguments.rounds < 1) or arguments.tenants < 1:
        parser.error("--rounds and --tenants must each be at least 1.")
    parts = {
        "compare": compare,
        "release": partial(release, arguments.rounds or turns.ROUNDS),
        "tenants": partial(tenants, arguments.tenants, arguments.rounds or turns.ROUNDS),
        "scale": scale,
        "network": network,
        "edit": partial(edit, arguments.app, arguments.rounds or 2 * REPS),
    }
    chosen = arguments.parts or list(parts)
    parts["listings"] = listings  # It is no default, because scale includes it.
    parts["kubernetes"] = kubernetes  # It is no default, because it needs root and the programs of .ci/install.
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"There is no part {min(unknown)!r}. Choose from {', '.join(parts)}.")
    RESULTS.mkdir(exist_ok=True)
    found = {}
    for name in chosen:
        found |= parts[name]()
    (RESULTS / "results.json").write_text(json.dumps(found, indent=1))
