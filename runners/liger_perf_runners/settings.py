"""A runner's settings, from `LIGER_PERF_*` environment variables."""

import os
from typing import Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from liger_perf_workflows.record import Refusal


class RunnerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LIGER_PERF_", env_ignore_empty=True)

    script_runs: Literal["finalists", "all", "none"] = "finalists"
    isolation: Literal["auto", "required", "off"] = "auto"
    nsight: bool = True
    sanitizer: bool = True
    verbose: bool = False
    experiment_seconds: float = Field(default=600, gt=0)
    gate_seconds: float = Field(default=3600, gt=0)
    memory_gb: float = Field(default=0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, gt=0)
    # More paths for isolated code to read, separated as in PATH.
    readable: str = ""


def load_settings() -> RunnerSettings:
    try:
        return RunnerSettings()
    except ValidationError as error:
        problems = (f"LIGER_PERF_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise Refusal(f"A runner setting is wrong. {'; '.join(problems)}.") from error
