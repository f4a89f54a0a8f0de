"""The console's own settings."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from shiponce.settings import Address, CommaSeparated, Settings

_HOST = r"([a-z0-9.-]+|\[[0-9a-f:]+\])"


def _hosts(hosts: list[str]) -> list[str]:
    if not all(re.fullmatch(_HOST, host.lower()) for host in hosts):
        raise ValueError("Write each as a bare name, such as console.example.com")
    return [host.lower() for host in hosts]


def _origins(origins: list[str]) -> list[str]:
    # As a browser writes them.
    origins = [re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", each.lower().rstrip("/")) for each in origins]
    if not all(re.fullmatch(rf"https?://{_HOST}(:\d+)?", origin) for origin in origins):
        raise ValueError("Write each in full and without a path, such as https://studio.example.com")
    return origins


class ConsoleSettings(Settings):
    console_address: Address = "127.0.0.1:7410"
    # Names that it answers to, besides IP addresses, localhost and the host of its address.
    console_hosts: Annotated[CommaSeparated, AfterValidator(_hosts)] = Field([])
    # Other sites whose pages may call its routes, each with a token of its own.
    console_origins: Annotated[CommaSeparated, AfterValidator(_origins)] = Field([])
    # What the sign-in link of `dev` trades for `token`. Each run makes a new one, so an old link is worth nothing.
    console_sign_in_code: str = Field("", repr=False, pattern=r"^([\w-]{22,128})?$")
    max_source_bytes: PositiveInt = 1 << 30

    @model_validator(mode="after")
    def _code_has_a_token(self) -> Self:
        if self.console_sign_in_code and not self.token:
            raise ValueError("SHIPONCE_CONSOLE_SIGN_IN_CODE signs in with SHIPONCE_TOKEN: set both")
        return self
