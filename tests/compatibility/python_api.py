"""Compares two versions of the public Python API with griffe, which reads the source and runs none of it.

It compares names, base classes and parameters, and whether a function is async. It does not compare type annotations,
the values of constants, or behaviour.
"""

import griffe

# A module promises the names in its `__all__`. Without one, it promises what it defines with no leading underscore.
# A module inside one of these packages is not promised unless it is listed here itself.
PUBLIC_MODULES = (
    "shiponce.client",
    "shiponce.dev.postgres",
    "shiponce.dev.service",
    "shiponce.dev.stack",
    "shiponce.orchestrator.backend",
    "shiponce.orchestrator.conformance",
    "shiponce.orchestrator.disk",
    "shiponce.orchestrator.failures",
    "shiponce.v1.deployment_pb2",
    "shiponce.v1.deployment_pb2_grpc",
    "shiponce.v1.errors_pb2",
    "shiponce.v1.errors_pb2_grpc",
    "shiponce.v1.orchestrator_pb2",
    "shiponce.v1.orchestrator_pb2_grpc",
    "shiponce.v1.publish_pb2",
    "shiponce.v1.publish_pb2_grpc",
)
# Stored configuration starts these with `python -m`. They must stay where they are, but their contents may change.
PROGRAMS = ("shiponce.orchestrator.kubernetes.builder", "shiponce.orchestrator.local.keeper")


def breaking_changes(release, today):
    """One line for each breaking change. Both arguments are folders that are laid out as the repository is."""
    old, new = _load(release), _load(today)
    changes = []
    for path in PUBLIC_MODULES:
        if path not in new:
            changes.append(f"{path}: Public module was removed")
            continue
        changes += _changes_in_module(old[path], new[path])
    for path in PROGRAMS:
        if path not in new or (new[path].is_init_module and f"{path}.__main__" not in new):
            changes.append(f"{path}: It can no longer be started with python -m")
    return sorted(set(changes))


def _load(folder):
    """Every module under `shiponce`, by its import path."""
    package = griffe.load(
        "shiponce",
        search_paths=[folder / "services", folder / "generated"],
        try_relative_path=False,
        allow_inspection=False,
        extensions=griffe.load_extensions(WrappedMethods()),
    )
    modules = {module.path: module for module in _submodules(package)}
    for module in modules.values():
        module.public = False  # Otherwise griffe takes every module inside a public package for public.
    return modules


def _submodules(package):
    for member in package.members.values():
        if not member.is_alias and member.is_module:
            yield member
            yield from _submodules(member)


def _changes_in_module(old, new):
    for breakage in griffe.find_breaking_changes(old, new):
        # griffe knows a base class by the module that defines it, which may change. Bases are compared below.
        if breakage.kind is not griffe.BreakageKind.CLASS_REMOVED_BASE:
            yield _describe(breakage)
    for name, member in old.members.items():
        if member.is_public and name in new.members:
            yield from _changes_that_griffe_skips(member, new.members[name], exported=old.members)


def _changes_that_griffe_skips(old, new, exported):
    """Compares a public name. An import that leads nowhere raises here, where griffe would pass over it."""
    if old.is_alias and not old.target_path.startswith("shiponce."):
        return
    old, new = (each.final_target if each.is_alias else each for each in (old, new))
    if old.is_function and new.is_function and _is_async(old) != _is_async(new):
        yield f"{new.path}: Function was changed between blocking and async"
    if old.is_class and new.is_class:
        internal = {base.name for base in old.mro() if base.name not in exported}
        for name in _base_names(old) - internal - _base_names(new):
            yield f"{new.path}: Base class was removed: {name}"
        for name, member in old.all_members.items():
            if member.is_public and name in new.all_members:
                yield from _changes_that_griffe_skips(member, new.all_members[name], exported)


def _is_async(function):
    """A plain `def` that returns an async iterator or an awaitable is used in the same way as an `async def`."""
    return "async" in function.labels or str(function.returns).startswith(("Async", "Awaitable", "Coroutine"))


def _base_names(cls):
    """The names of all that a class inherits from. `mro` alone lacks classes from other packages, such as Exception."""
    return {base.canonical_name for each in (cls, *cls.mro()) for base in each.bases}


def _describe(breakage):
    values = [value for value in (breakage.old_value, breakage.new_value) if isinstance(value, griffe.Parameter)]
    parameter = f"({values[0].name})" if values else ""
    return f"{breakage.obj.path}{parameter}: {breakage.kind.value}"


class WrappedMethods(griffe.Extension):
    """Reads `publish = _method(changes.publish)` in a client class as a method with that function's parameters.

    The released clients define their methods in this way, and so does `Client` today, with `_blocking`. griffe would
    take them for attributes with no parameters.
    """

    def on_class(self, *, cls, loader, **_):
        for name, member in list(cls.members.items()):
            call = member.value if isinstance(member, griffe.Attribute) else None
            if not isinstance(call, griffe.ExprCall) or str(call.function) not in ("_method", "_iterator", "_blocking"):
                continue
            wrapped = loader.modules_collection[call.arguments[0].canonical_path]
            _target, *parameters = wrapped.parameters
            own = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
            method = griffe.Function(name, parameters=griffe.Parameters(own, *parameters), returns=wrapped.returns)
            if cls.name == "AsyncClient":
                method.labels.add("async")
            cls.set_member(name, method)
