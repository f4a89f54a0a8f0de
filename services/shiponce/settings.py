"""The settings that both services share. Each service adds its own in a subclass."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from shiponce.client import connection
from shiponce.problems import SetupError


def _check_address(text: str) -> str:
    connection.split_address(text)
    return text


def _check_addresses(text: str) -> str:
    for address in text.split(","):
        _check_address(address.strip())
    return text


def _split_on_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Address = Annotated[str, AfterValidator(_check_address)]
# One or more addresses, separated by commas.
Addresses = Annotated[str, AfterValidator(_check_addresses)]
CommaSeparated = Annotated[list[str], NoDecode, BeforeValidator(_split_on_commas)]
Seconds = Annotated[float, Field(gt=0, le=10 * 365 * 86400)]
Token = Annotated[str, AfterValidator(connection.clean_token)]
Tokens = Annotated[list[Token], NoDecode, BeforeValidator(_split_on_commas)]


class Settings(BaseSettings):
    """Each field is read from the environment variable of the same name, in upper case and after SHIPONCE_."""

    model_config = SettingsConfigDict(
        env_prefix="SHIPONCE_", env_ignore_empty=True, str_strip_whitespace=True, hide_input_in_errors=True
    )

    # Where each service is called. It listens there too, unless its listen address is set.
    publish_address: Addresses = connection.DEFAULT_ADDRESS
    orchestrator_address: Addresses = "127.0.0.1:7412"
    publish_listen_address: Address | None = None
    orchestrator_listen_address: Address | None = None
    token: Token = Field("", repr=False)
    orchestrator_token: Token = Field("", repr=False)
    # A service accepts these tokens too, so that a token can be replaced without downtime.
    extra_tokens: Tokens = Field([], repr=False)
    extra_orchestrator_tokens: Tokens = Field([], repr=False)
    # The first key encrypts and signs. Every key is tried to decrypt and verify, so that a key can be replaced.
    secret_key: CommaSeparated = Field([], repr=False)
    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=connection.default_data_dir
    )
    source_store: str = ""
    metrics_address: Address | None = None

    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_client_ca_file: FilePath | None = None
    allow_plaintext: bool = False

    @model_validator(mode="after")
    def _check_tls_files_are_complete(self) -> Self:
        if bool(self.tls_cert_file) != bool(self.tls_key_file) or (self.tls_client_ca_file and not self.tls_key_file):
            raise ValueError("To serve TLS, set both SHIPONCE_TLS_CERT_FILE and SHIPONCE_TLS_KEY_FILE")
        return self

    @property
    def source_store_url(self) -> str:
        """Where uploads are stored: SHIPONCE_SOURCE_STORE, or else a folder inside the data folder."""
        return self.source_store or (self.data_dir / "sources").as_uri()

    def listen_setting(self, role: str) -> str:
        """The name of the setting that says where a role listens. Only the two gRPC services have a choice of two."""
        return f"{role}_listen_address" if getattr(self, f"{role}_listen_address", None) else f"{role}_address"

    def listen_address(self, role: str) -> str:
        """Where a role, such as "publish" or "orchestrator", listens."""
        return str(getattr(self, self.listen_setting(role)))

    @classmethod
    def load(cls) -> Self:
        """Reads the environment. Raises a SetupError that names each variable that is wrong."""
        try:
            return cls()
        except ValidationError as error:
            lines = []
            for problem in error.errors():
                name = f"SHIPONCE_{str(problem['loc'][0]).upper()}: " if problem["loc"] else ""
                lines.append(name + problem["msg"].removeprefix("Value error, ").rstrip(".") + ".")
            raise SetupError("\n".join([*lines, "Correct the environment and start again."])) from None

    def require(self, *names: str) -> None:
        """Raises a SetupError if any of these settings is empty."""
        if missing := [f"SHIPONCE_{name.upper()}" for name in names if not getattr(self, name)]:
            raise SetupError(f"Set {' and '.join(missing)}, or run `shiponce dev`, which needs no settings.")
