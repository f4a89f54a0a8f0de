"""The console's own settings."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from shiponce.settings import Address, CommaSeparated, Settings

_HOST = r"([a-z0-9.-]+|\[[0-9a-f:]+\])"


def _validate_hosts(hosts: list[str]) -> list[str]:
    if not all(re.fullmatch(_HOST, host.lower()) for host in hosts):
        raise ValueError("Write each as a bare name, such as console.example.com")
    return [host.lower() for host in hosts]


def _validate_origins(origins: list[str]) -> list[str]:
    # Match the Origin header that a browser sends: lower case, no final slash and no default port.
    origins = [re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", each.lower().rstrip("/")) for each in origins]
    if not all(re.fullmatch(rf"https?://{_HOST}(:\d+)?", origin) for origin in origins):
        raise ValueError("Write each in full and without a path, such as https://studio.example.com")
    return origins


class ConsoleSettings(Settings):
    """The settings of `shiponce serve console`. Each field is read from a SHIPONCE_* variable."""

    console_address: Address = "127.0.0.1:7410"
    # Host names to accept, in addition to IP addresses, localhost and the host in `console_address`.
    console_hosts: Annotated[CommaSeparated, AfterValidator(_validate_hosts)] = Field([])
    # Other sites whose pages may call the console's routes. They still need a token.
    console_origins: Annotated[CommaSeparated, AfterValidator(_validate_origins)] = Field([])
    # The code in the sign-in link of `shiponce dev`, which a page exchanges for `token`. Each run of `dev` makes a new
    # code, so an old link stops working.
    console_sign_in_code: str = Field("", repr=False, pattern=r"^([\w-]{22,128})?$")
    max_source_bytes: PositiveInt = 1 << 30

    @model_validator(mode="after")
    def _require_token_for_sign_in_code(self) -> Self:
        if self.console_sign_in_code and not self.token:
            raise ValueError("SHIPONCE_CONSOLE_SIGN_IN_CODE signs in with SHIPONCE_TOKEN: set both")
        return self
