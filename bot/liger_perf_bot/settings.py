"""What the operator decides, from `LIGER_PERF_BOT_*` variables and `liger-perf.env`. docs/bot.md describes each."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from liger_perf_workflows.option_values import suggestion
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, GpuFamily

PREFIX = "LIGER_PERF_BOT_"
FILE = Path("liger-perf.env")
GITHUB_COM = "https://api.github.com"
REPOSITORY_PATTERN = r"^[\w.-]+/([\w.-]+|\*)$"


def _split(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _split_as_a_shell(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _by_family(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = (word.rpartition("=") for word in value.lower().split(",") if word.strip())
    return {family.strip() or GpuFamily.AUTO: number for family, _, number in pairs}


def api_url(url: str) -> str:
    """Takes the address of GitHub's pages or of its API."""
    parts = urlsplit(url.rstrip("/"))
    if parts.path or parts.netloc.startswith("api."):
        return parts.geturl()
    hosted = parts.netloc == "github.com" or parts.netloc.endswith(".ghe.com")
    return f"https://api.{parts.netloc}" if hosted else f"{parts.geturl()}/api/v3"


def web_url(api: str) -> str:
    return api.removesuffix("/api/v3") if api.endswith("/api/v3") else api.replace("://api.", "://", 1)


Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Repositories = Annotated[
    tuple[Annotated[str, Field(pattern=REPOSITORY_PATTERN)], ...], NoDecode, BeforeValidator(_split)
]
Arguments = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_as_a_shell)]
Url = Annotated[str, Field(pattern=r"^https?://[^/\s]"), AfterValidator(lambda url: url.rstrip("/"))]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, frozen=True, env_ignore_empty=True, env_file_encoding="utf-8-sig", extra="ignore"
    )

    app_id: PositiveInt
    private_key: SecretStr | None = None
    private_key_file: FilePath | None = None
    webhook_secret: SecretStr = Field(min_length=1)
    github_url: Annotated[Url, AfterValidator(api_url)] = GITHUB_COM
    repositories: Repositories = Field(min_length=1)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=1, le=65535)
    public_url: Url | None = None
    data_folder: Path = Path("liger-perf-data")
    database_url: SecretStr | None = None
    log_format: Literal["json", "text"] = "json"

    command_roles: Words = ("admin", "maintain", "write")
    approver_roles: Words = ("admin", "maintain", "write")
    auto_approves_model_code: bool = False
    jobs_per_person: PositiveInt = 5
    gpus_per_person: PositiveInt = 4

    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: Url = "https://api.anthropic.com"
    # None is the default model.
    model: str | None = None
    # For each job, input and output together.
    model_token_budget: PositiveInt = 1_000_000

    launcher: Literal["local", "command", "actions"] = "local"
    device: Device = Device.CUDA
    gpus: Words = ()
    slots: Annotated[dict[GpuFamily, PositiveInt], NoDecode, BeforeValidator(_by_family)] = {GpuFamily.AUTO: 1}
    launch_command: Arguments = ()
    stop_command: Arguments = ()
    workflow_file: str = Field(default="liger-perf.yml", pattern=r"^[\w.-]+\.ya?ml$")
    oidc_issuer: Url | None = None
    most_attempts: PositiveInt = 3

    queue_seconds: PositiveFloat = 6 * 3600
    start_seconds: PositiveFloat = 3600
    stage_seconds: PositiveFloat = 2 * 3600
    checkpoint_seconds: PositiveFloat = 7 * 24 * 3600
    publish_seconds: PositiveFloat = 12 * 3600
    keep_seconds: PositiveFloat = 30 * 24 * 3600
    lease_seconds: PositiveFloat = 120
    worker_lease_seconds: PositiveFloat = 60

    tick_seconds: PositiveFloat = 0.5
    poll_seconds: PositiveFloat = 5
    polls_per_minute: PositiveInt = 150
    status_seconds: PositiveFloat = 60
    write_seconds: NonNegativeFloat = 1
    writes_per_hour: NonNegativeInt = 500
    backoff_seconds: PositiveFloat = 2
    catch_up_seconds: PositiveFloat = 120
    prune_seconds: PositiveFloat = 3600

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.private_key is None) == (self.private_key_file is None):
            raise ValueError(f"set one of {PREFIX}PRIVATE_KEY and {PREFIX}PRIVATE_KEY_FILE")
        if self.launcher == "command" and not self.launch_command:
            raise ValueError(f"the `command` launcher needs {PREFIX}LAUNCH_COMMAND")
        if self.launcher != "local" and not self.public_url:
            raise ValueError(f"the `{self.launcher}` launcher needs {PREFIX}PUBLIC_URL, where runners reach the bot")
        return self

    def serves(self, repository: str) -> bool:
        name = repository.lower()
        return any(listed.lower() in (name, f"{name.partition('/')[0]}/*") for listed in self.repositories)

    @property
    def pem(self) -> str:
        if self.private_key:
            return self.private_key.get_secret_value().replace("\\n", "\n")
        assert self.private_key_file is not None
        return self.private_key_file.read_text()

    @property
    def runner_url(self) -> str:
        if self.launcher != "local" and self.public_url:
            return self.public_url
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def issuer(self) -> str:
        """Who signs the OIDC tokens of this GitHub's workflow runs."""
        if self.oidc_issuer:
            return self.oidc_issuer
        if self.github_url == GITHUB_COM:
            return "https://token.actions.githubusercontent.com"
        if self.github_url.endswith(".ghe.com"):
            return self.github_url.replace("://api.", "://token.actions.", 1)
        return f"{web_url(self.github_url)}/_services/token"


def load_settings(file: Path = FILE) -> Settings:
    """A variable outweighs the file. No message shows a value, since it may be a secret."""
    known = [f"{PREFIX}{name}".upper() for name in Settings.model_fields]
    try:
        given = {name.upper() for name in [*os.environ, *dotenv_values(file, encoding="utf-8-sig")]}
    except UnicodeError:
        raise Refusal(f"{file} isn't UTF-8 text.") from None
    faults = [
        f"{name}: no such setting.{suggestion(name.removeprefix(PREFIX), Settings.model_fields)}"
        for name in sorted(given)
        if name.startswith(PREFIX) and name not in known
    ]
    try:
        settings = Settings(_env_file=file)
        if not faults:
            return settings
    except ValidationError as error:
        for fault in error.errors():
            name = f"{PREFIX}{str(fault['loc'][0]).upper()}: " if fault["loc"] else ""
            faults.append(name + fault["msg"].removeprefix("Value error, "))
    raise Refusal("\n  ".join(["Some settings are missing or wrong:", *faults]))
