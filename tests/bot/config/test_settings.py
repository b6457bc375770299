import os

import pytest

from liger_perf_bot.config.settings import PREFIX, load_settings
from liger_perf_workflows.record import Refusal

REQUIRED = "".join(
    f"{PREFIX}{line}\n" for line in ("APP_ID=1", "PRIVATE_KEY=hush", "WEBHOOK_SECRET=hush", "REPOSITORIES=a/b")
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        monkeypatch.delenv(name)

    def load(*lines):
        (tmp_path / "liger-perf.env").write_text(REQUIRED + "\n# A comment\n\n" + "\n".join(lines))
        return load_settings(tmp_path / "liger-perf.env")

    return load


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("LAUNCHER=hush", f"line 8: LAUNCHER isn't read from this file. Did you mean {PREFIX}LAUNCHER?"),
        ("ANTHROPIC_API_KEY=hush", f"Did you mean {PREFIX}ANTHROPIC_API_KEY?"),
        ("LIGER_PERF_ISOLATION=hush", "Set it in the bot's environment."),
        ("CUDA_VISIBLE_DEVICES=hush", f"Did you mean {PREFIX}GPUS?"),
        (f"{PREFIX}LANCHER=hush", f"line 8: {PREFIX}LANCHER: no such setting."),
        (f"{PREFIX}MODEL: hush", f"line 8: write it as {PREFIX}NAME=value"),
        (f"{PREFIX}MODEL:hush=", "line 8: write it as"),
        (f'{PREFIX}MODEL="hush', "line 8: write it as"),
        ("MIIhush==", "line 8: write it as"),
        (f"{PREFIX}REPOSITORIES=hush", "REPOSITORIES: each must be OWNER/NAME or OWNER/*"),
        (f"{PREFIX}PUBLIC_URL=hush", "PUBLIC_URL: must be an address"),
        (f"{PREFIX}WORKFLOW_FILE=hush", "WORKFLOW_FILE: must be a .yml file's name"),
        (f"{PREFIX}POLL_SECONDS=0,500", "POLL_SECONDS: "),
        (f"{PREFIX}PRIVATE_KEY_FILE={__file__}", "set only one of"),
    ],
)
def test_a_faulty_line_is_named_without_its_value(load, line, fault):
    with pytest.raises(Refusal) as refusal:
        load(line)
    _, told = str(refusal.value).splitlines()
    assert fault in told
    assert "hush" not in told.lower()


def test_values_are_read_as_people_write_them(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "key.pem").write_text("A key")
    lines = [
        "PRIVATE_KEY=",
        "PRIVATE_KEY_FILE=~/key.pem",
        "DATA_FOLDER=~/data",
        "WEBHOOK_SECRET=a${HOME}",
        "MODEL_TOKEN_BUDGET=2,000,000",
        "REPOSITORIES=https://github.com/a/b, c/*",
        "GPUS=1,234",
    ]
    settings = load(*(PREFIX + line for line in lines))
    assert (settings.pem, settings.data_folder) == ("A key", tmp_path / "data")
    assert settings.webhook_secret.get_secret_value() == "a${HOME}"
    assert (settings.model_token_budget, settings.gpus) == (2_000_000, ("1", "234"))
    assert settings.repositories == ("a/b", "c/*")


def test_a_variable_outweighs_the_file(load, monkeypatch):
    monkeypatch.setenv(f"{PREFIX}APP_ID", "2")
    assert load().app_id == 2


def test_with_no_settings_the_file_and_setup_are_named(load, tmp_path):
    with pytest.raises(Refusal, match=r"no settings in .*liger-perf\.env\. `liger-perf-bot setup`"):
        load_settings(tmp_path / "liger-perf.env")
