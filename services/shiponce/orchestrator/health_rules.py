"""When a new server counts as healthy, and what its owner is told if it is not. All back ends share these rules."""

COMMAND_NOT_FOUND_ADVICE = (
    "A command was not found. Check its spelling, that it is among the app's dependencies and, if it is a script, "
    "that it is saved with Unix (LF) line ends."
)
_EXIT_CAUSES = {
    0: "A server must keep running in the foreground, and listen on $PORT.",
    126: "Its start command is not executable. Check the file's permissions and its first line.",
    127: COMMAND_NOT_FOUND_ADVICE,
    137: "It was killed, most likely for using too much memory.",
}


def is_healthy(status: int | None, health_path: str) -> bool:
    """Without a `health_path`, the request is for `/`, which many working servers answer with 404."""
    return status is not None and status < (400 if health_path else 500)


def explain_status(status: int, health_path: str) -> str:
    advice = "Fix that page, or correct health_path" if health_path else "Fix that page, or name another as health_path"
    return f"It answers {health_path or '/'} with status {status}. {advice} in shiponce.toml."


def explain_exit(code: int) -> str:
    return _EXIT_CAUSES.get(code, "Fix the error in its output, and publish again.")
