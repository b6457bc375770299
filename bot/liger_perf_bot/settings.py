"""What the operator decides, from `LIGER_PERF_BOT_*` variables. docs/bot.md describes each."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, FilePath, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from liger_perf_workflows.request import Device

PREFIX = "LIGER_PERF_BOT_"


def _split(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True)

    app_id: PositiveInt
    private_key_file: FilePath
    webhook_secret: SecretStr = Field(min_length=1)
    github_url: str = Field(default="https://api.github.com", pattern=r"^https?://")

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=1, le=65535)
    data_folder: Path = Path("liger-perf-data")

    command_roles: Words = ("admin", "maintain", "write")
    approver_roles: Words = ("admin", "maintain", "write")
    auto_approves_model_code: bool = False

    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: str = Field(default="https://api.anthropic.com", pattern=r"^https?://")
    # None is the default model.
    model: str | None = None
    # For each job, input and output together.
    model_token_budget: PositiveInt = 1_000_000

    device: Device = Device.CUDA
    gpus: Words = ()
    most_attempts: PositiveInt = 2

    queue_seconds: PositiveFloat = 6 * 3600
    stage_seconds: PositiveFloat = 2 * 3600
    checkpoint_seconds: PositiveFloat = 7 * 24 * 3600
    lease_seconds: PositiveFloat = 120

    tick_seconds: PositiveFloat = 0.5
    poll_seconds: PositiveFloat = 5
    status_seconds: PositiveFloat = 30
    write_seconds: float = Field(default=1, ge=0)
    backoff_seconds: PositiveFloat = 2

    @property
    def runner_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
