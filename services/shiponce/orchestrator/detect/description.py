"""Puts a plan into words, for the first lines of a build's log and for `shiponce plan`."""

from shiponce.orchestrator.detect.plans import BuildPlan, ContainerPlan, ProcessPlan, StaticSitePlan, Toolchain


def describe(plan: BuildPlan) -> list[str]:
    """Returns a line that says what was detected, a line for each step, and then the plan's notes."""
    steps = [("needs", _toolchain(toolchain)) for toolchain in plan.toolchains]
    steps += [("install", command.text) for command in plan.install]
    steps += [("build", command.text) for command in plan.build]
    if isinstance(plan, ContainerPlan):
        steps.append(("image", plan.dockerfile))
    steps += [(label, text) for label, text in (("data", plan.data), ("release", plan.release)) if text]
    if isinstance(plan, ProcessPlan):
        steps.append(("start", plan.start))
    elif isinstance(plan, StaticSitePlan):
        steps.append(("serve", _output(plan.output)))
    lines = [f"  {label + ':':<9}{text}" for label, text in steps]
    return [f"Detected {plan.detected}, from {plan.origin}", *lines, *plan.notes]


def _output(folder: str) -> str:
    if not folder:
        return "the folder that the build writes"
    return "every file" if folder == "." else folder


def _toolchain(toolchain: Toolchain) -> str:
    text = f"{toolchain.name} {toolchain.version}".strip()
    return f"{text}, from {toolchain.origin}" if toolchain.origin else text
