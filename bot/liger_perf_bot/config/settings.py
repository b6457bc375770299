"""What the operator decides, from `LIGER_PERF_BOT_*` variables and `liger-perf.env`. docs/bot.md describes each."""

import difflib
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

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
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from liger_perf_bot.config import env_file
from liger_perf_workflows.llm.access import WorkspaceId
from liger_perf_workflows.options.values import suggestion
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, GpuFamily

PREFIX = "LIGER_PERF_BOT_"
FILE = Path("liger-perf.env")
GITHUB_COM = "https://api.github.com"
REPOSITORY_PATTERN = r"^[\w.-]+/([\w.-]+|\*)$"
_MOST_LINES_LISTED = 8


def _split(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _split_as_a_shell(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _by_family(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = (word.rpartition("=") for word in value.lower().split(",") if word.strip())
    return {family.strip() or GpuFamily.AUTO: number for family, _, number in pairs}


def _expanded(value: object) -> object:
    try:
        return Path(value).expanduser() if isinstance(value, str | Path) else value
    except RuntimeError:
        raise ValueError("its `~` names no home folder") from None


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(word: str) -> str:
        if not re.match(pattern, word):
            raise ValueError(advice)
        return word

    return AfterValidator(check)


def repository_name(word: str) -> str:
    """People paste a repository's address."""
    return re.sub(r"^https?://[^/]+/", "", word).rstrip("/").removesuffix(".git")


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
Repository = Annotated[
    str, AfterValidator(repository_name), _like(REPOSITORY_PATTERN, "each must be OWNER/NAME or OWNER/*")
]
Repositories = Annotated[tuple[Repository, ...], NoDecode, BeforeValidator(_split)]
Arguments = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_as_a_shell)]
Url = Annotated[
    str,
    _like(r"https?://[^/\s]", "must be an address that starts with https:// or http://"),
    AfterValidator(lambda url: url.rstrip("/")),
]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, env_ignore_empty=True, extra="ignore")

    app_id: PositiveInt
    private_key: SecretStr | None = None
    private_key_file: Annotated[FilePath, BeforeValidator(_expanded)] | None = None
    webhook_secret: SecretStr = Field(min_length=1)
    github_url: Annotated[Url, AfterValidator(api_url)] = GITHUB_COM
    repositories: Repositories = Field(min_length=1)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=1, le=65535)
    public_url: Url | None = None
    data_folder: Annotated[Path, BeforeValidator(_expanded)] = Path("liger-perf-data")
    database_url: SecretStr | None = None
    log_format: Literal["json", "text"] = "json"

    # None leaves it to `page_access`.
    pages: Literal["public", "signed", "off"] | None = None
    page_link_seconds: PositiveFloat = 7 * 24 * 3600
    # None signs links with the App's key.
    page_secret: SecretStr | None = Field(default=None, min_length=32)

    command_roles: Words = ("admin", "maintain", "write")
    approver_roles: Words = ("admin", "maintain", "write")
    auto_approves_model_code: bool = False
    jobs_per_person: PositiveInt = 5
    gpus_per_person: PositiveInt = 4

    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: Url = "https://api.anthropic.com"
    anthropic_workspace_id: WorkspaceId | None = None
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
    workflow_file: Annotated[str, _like(r"[\w.-]+\.ya?ml$", "must be a .yml file's name, with no folder")] = (
        "liger-perf.yml"
    )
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

    @field_validator("*", mode="before")
    @classmethod
    def _without_thousands_separators(cls, value: object, field: ValidationInfo) -> object:
        is_number = cls.model_fields[field.field_name or ""].annotation in (int, float)
        if is_number and isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", value):
            return value.replace(",", "")
        return value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.private_key is None) == (self.private_key_file is None):
            how_many = "one" if self.private_key is None else "only one"
            raise ValueError(f"set {how_many} of {PREFIX}PRIVATE_KEY and {PREFIX}PRIVATE_KEY_FILE")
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
    def page_access(self) -> str:
        """What is public on an Enterprise Server is seldom open to the world. The stand-in is on loopback."""
        is_open_to_all = urlsplit(self.github_url).hostname in ("api.github.com", "127.0.0.1")
        return self.pages or ("public" if is_open_to_all else "signed")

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
    known = {f"{PREFIX}{name}".upper(): name for name in Settings.model_fields}
    lines, variables = env_file.read(file), {name.upper(): value for name, value in os.environ.items()}
    written = {line.name.upper(): line.value for line in lines if line.name}
    faults = [
        f"{file}, line {line.number}: {_fault(line.name)}" for line in lines if (line.name or "").upper() not in known
    ][:_MOST_LINES_LISTED]
    faults += [_fault(name) for name in sorted(variables) if name.startswith(PREFIX) and name not in known]
    required = [name for name, field in known.items() if Settings.model_fields[field].is_required()]
    if not (lines or faults or any(map(variables.get, required))):
        raise Refusal(
            f"There are no settings in {file.absolute()}. `liger-perf-bot setup` registers the App and writes them."
        )
    from_file: dict[str, Any] = {
        field: written[name] for name, field in known.items() if written.get(name) and not variables.get(name)
    }
    try:
        settings = Settings(**from_file)
        if not faults:
            return settings
    except ValidationError as error:
        # A list whose only item is wrong is reported as too short as well.
        for fault in (each for each in error.errors() if each["type"] != "too_short" or not each["input"]):
            name = f"{PREFIX}{str(fault['loc'][0]).upper()}: " if fault["loc"] else ""
            faults.append(name + fault["msg"].removeprefix("Value error, "))
    raise Refusal("\n  ".join(["Some settings are missing or wrong:", *faults]))


def _fault(name: str | None) -> str:
    word = (name or "").upper()
    if word.startswith(PREFIX):
        return f"{word}: no such setting.{suggestion(word.removeprefix(PREFIX), Settings.model_fields)}"
    bare = "gpus" if word == "CUDA_VISIBLE_DEVICES" else word.removeprefix("LIGER_PERF_").lower()
    if near := difflib.get_close_matches(bare, list(Settings.model_fields), n=1, cutoff=0.85):
        return f"{word} isn't read from this file. Did you mean {PREFIX}{near[0].upper()}?"
    # A line of a key that lost its quotation marks can end in `=`, but has no underscore.
    if "_" in word and name == word:
        return (
            f"{word} isn't read from this file, which holds only {PREFIX}* settings. Set it in the bot's environment."
        )
    return f"write it as {PREFIX}NAME=value, with a value of several lines in quotation marks, and close each of those."
