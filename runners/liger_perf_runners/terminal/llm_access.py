"""The model that a terminal job may call, from the environment."""

from pydantic import Field, HttpUrl, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from liger_perf_workflows.llm.access import DEFAULT_MODEL, DEFAULT_TOKEN_BUDGET, Allowance, LlmAccess, WorkspaceId
from liger_perf_workflows.record import Refusal


class _Settings(BaseSettings):
    model_config = SettingsConfigDict(env_ignore_empty=True)

    anthropic_api_key: SecretStr | None = None
    anthropic_base_url: HttpUrl | None = None
    anthropic_workspace_id: WorkspaceId | None = None
    liger_perf_model: str = DEFAULT_MODEL
    liger_perf_model_token_budget: int = Field(default=DEFAULT_TOKEN_BUDGET, gt=0)


def llm_from_environment() -> LlmAccess | None:
    try:
        settings = _Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(f"{str(problem['loc'][0]).upper()} is wrong: {problem['msg']}.") from error
    key = settings.anthropic_api_key.get_secret_value().strip() if settings.anthropic_api_key else ""
    allowance = Allowance(model=settings.liger_perf_model, token_budget=settings.liger_perf_model_token_budget)
    base_url = str(settings.anthropic_base_url) if settings.anthropic_base_url else None
    return LlmAccess(allowance, base_url, key, settings.anthropic_workspace_id) if key else None
