"""Fetches a model's config from the Hugging Face Hub. A child has no network."""

from pathlib import Path

from liger_perf_workflows.record import Refusal


def hub_config(model_id: str) -> str:
    from huggingface_hub import errors, hf_hub_download  # Late: most commands never need it.

    way_out = "Give its `config.json` instead."
    try:
        return Path(hf_hub_download(model_id, "config.json")).read_text(encoding="utf-8-sig", errors="replace")
    except errors.GatedRepoError:
        raise Refusal(f"`{model_id}` is gated, and the runner has no `HF_TOKEN` that opens it. {way_out}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise Refusal(f"The Hub has no public model `{model_id}`.") from None
    except errors.RemoteEntryNotFoundError:
        raise Refusal(f"`{model_id}` has no `config.json`, so it is no model of transformers'.") from None
    except OSError:
        raise Refusal(f"The runner could not get the config of `{model_id}` from the Hub. {way_out}") from None
