"""The operator's commands. They are checked at startup, so that a typing error does not fail a customer's publish."""

import codecs
import re
import subprocess
from pathlib import Path

from shiponce.orchestrator.settings import OrchestratorSettings
from shiponce.problems import SetupError
from shiponce.settings import Settings

SHELL = "/bin/sh"


class CommandSettings(Settings):
    """The command back end's settings. Each is passed to the shell exactly as written, with no arguments added."""

    build_command: str = ""
    release_command: str = ""
    remove_command: str = ""
    suspend_command: str = ""
    preview_command: str = ""
    remove_preview_command: str = ""
    domains_command: str = ""


def load_commands(settings: OrchestratorSettings) -> CommandSettings:
    commands = CommandSettings.load()
    if not commands.release_command:
        raise SetupError("The command back end needs SHIPONCE_RELEASE_COMMAND. Set it to what puts an app online.")
    if not settings.app_url:
        raise SetupError("Set SHIPONCE_APP_URL to where your hosting serves an app: https://{slug}.example.com, say.")
    if commands.preview_command and not commands.remove_preview_command:
        raise SetupError(
            "SHIPONCE_PREVIEW_COMMAND is set, but nothing would take previews offline. Set "
            "SHIPONCE_REMOVE_PREVIEW_COMMAND too."
        )
    for name in sorted(CommandSettings.model_fields.keys() - Settings.model_fields.keys()):
        if problem := _find_problem(getattr(commands, name)):
            raise SetupError(f"SHIPONCE_{name.upper()}: {problem}")
    return commands


def _find_problem(line: str) -> str | None:
    """Describes what is wrong with a command, as far as that can be told without running it."""
    if (syntax := _shell("-n", "-c", line)).returncode:
        return f"The shell cannot read it ({syntax.stderr.strip()}). Correct it, or move it into a script."
    if not (first_word := re.match(r"[\w./+-]+(?=\s|$)", line)):
        return None
    program = first_word[0]
    found = _shell("-c", 'command -v -- "$1"', "sh", program).stdout.strip()
    if not found or ("/" in found and _shell("-c", 'test -f "$1" -a -x "$1"', "sh", found).returncode):
        return f"{program} is missing or not executable, as seen from {Path.cwd()}. Give its whole path, and chmod +x."
    if "/" in found and _is_saved_for_windows(Path(found)):
        return f"{program} has CR or CRLF line ends, or a byte-order mark. Save it as plain UTF-8 with LF."
    return None


def _is_saved_for_windows(script: Path) -> bool:
    try:
        with script.open("rb") as file:
            first = file.readline(256)
    except PermissionError:  # A program may be executable and yet not readable.
        return False
    has_byte_order_mark = first.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_binary = b"\0" in first
    return has_byte_order_mark or (b"\r" in first and not is_binary)


def _shell(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([SHELL, *arguments], stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
