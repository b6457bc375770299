"""One line for each event, with no secret in it."""

import json
import logging
import re
from datetime import UTC, datetime

from pydantic import SecretStr

from liger_perf_bot.config.settings import Settings

_HIDDEN = "[hidden]"
_FIELDS = ("job", "repository", "issue", "state", "table", "row")
_CREDENTIALS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)"
    r"|\bgh[a-z]_[\w.-]{8,}|\bsk-ant-[\w-]+|\beyJ[\w-]+\.[\w-]+\.[\w-]*"
    r"|(?<=Bearer )[\w.-]{8,}|(?<=token=)[\w.%-]+|(?<=://)[^/\s:@]*:[^/\s]+(?=@)",
    re.DOTALL,
)


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        self._secrets = [value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)]

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        event = {"time": moment, "level": record.levelname, "logger": record.name}
        event["message"] = self._without_secrets(record.getMessage())
        fields = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        error = {"error": self._without_secrets(self.formatException(record.exc_info))} if record.exc_info else {}
        if self._as_json:
            return json.dumps(event | fields | error)
        line = " ".join([*event.values(), *(f"{name}={value}" for name, value in fields.items())])
        return "\n".join([line, *error.values()])

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return _CREDENTIALS.sub(_HIDDEN, text)


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("liger_perf_bot", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
