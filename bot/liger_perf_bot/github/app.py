"""The App's credentials, and the calls that it makes as itself."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any

from github import Auth, Github, GithubException
from requests.utils import parse_header_links
from urllib3 import Retry

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.github.errors import Later, Moved, rate_limit_wait
from liger_perf_bot.github.repo import PAGE, Repo
from liger_perf_workflows.record import Refusal

# GitHub gives up on a request after 10 s. With its one retry, a call fits in what is left of a row's lease.
_TIMEOUT_SECONDS = 15
_TOKEN_MARGIN_SECONDS = 120
_SIGNATURE_SECONDS = 60


class _NoticingMoves(Retry):
    """PyGithub would take a 307 for success."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        if status_code == HTTPStatus.TEMPORARY_REDIRECT:
            raise Moved("the repository has been renamed or moved")
        return super().is_retry(method, status_code, has_retry_after)


# PyGithub's default resends a POST that may have taken effect, and sleeps through a rate limit.
_READS_ONLY = _NoticingMoves(
    total=1,
    allowed_methods=["GET"],
    status_forcelist=[500, 502, 503, 504],
    respect_retry_after_header=False,
    raise_on_status=False,
)


@dataclass(frozen=True)
class DeliveryAttempt:
    id: int
    guid: str
    at: float
    event: str
    action: str | None
    arrived: bool


class _Asking(Auth.Auth):
    """Asks for its token before each request."""

    def __init__(self, token: Callable[[], str]) -> None:
        self._token = token

    @property
    def token_type(self) -> str:
        return "Bearer"

    @property
    def token(self) -> str:
        return self._token()


def client(url: str, auth: Auth.Auth | None = None) -> Github:
    return Github(
        auth=auth,
        base_url=url,
        timeout=_TIMEOUT_SECONDS,
        per_page=PAGE,
        retry=_READS_ONLY,
        seconds_between_requests=None,
        seconds_between_writes=None,
        lazy=True,
    )


class GitHubApp:
    def __init__(self, settings: Settings, before_call: Callable[[], None] = lambda: None) -> None:
        self._url = settings.github_url
        self._before_call = before_call
        try:
            self._signer = Auth.AppAuth(settings.app_id, settings.pem)
            self._signed = self._signer.create_jwt(), time.time()
        except Exception:
            raise Refusal("The App's private key can't be read as a PEM file's text.") from None
        # A PyGithub client isn't thread-safe. Tokens are shared, since an ETag may hold for only one.
        self._local = threading.local()
        self._tokens: dict[int, tuple[str, float]] = {}
        self._token_lock = threading.Lock()
        self._limited_until = 0.0

    def repository(self, installation: int, name: str) -> Repo:
        return Repo(self._client(installation).get_repo(name), name, lambda: self.login)

    def learn_from(self, error: Exception) -> None:
        if wait := rate_limit_wait(error):
            self._limited_until = max(self._limited_until, time.time() + wait)
        elif isinstance(error, GithubException) and error.status == 401:
            self._tokens.clear()

    @property
    def is_limited(self) -> bool:
        return self._limited_until > time.time()

    @cached_property
    def login(self) -> str:
        return f"{self.get('/app')['slug']}[bot]"

    def get(self, path: str) -> Any:
        return self._client(None).requester.requestJsonAndCheck("GET", path)[1]

    def delivery_attempts(self) -> Iterator[DeliveryAttempt]:
        """The newest first."""
        for items in self._pages(None, "/app/hook/deliveries"):
            for item in items:
                at, arrived = datetime.fromisoformat(item["delivered_at"]).timestamp(), 200 <= item["status_code"] < 300
                yield DeliveryAttempt(item["id"], item["guid"], at, item["event"], item["action"], arrived)

    def delivery_payload(self, attempt: int) -> object:
        return self.get(f"/app/hook/deliveries/{attempt}")["request"]["payload"]

    def repositories(self) -> Iterator[dict[str, Any]]:
        """Those that the App can write to, each with its installation, as a webhook would name them."""
        installations = [each for page in self._pages(None, "/app/installations") for each in page]
        for installation in (each for each in installations if not each["suspended_at"]):
            for page in self._pages(installation["id"], "/installation/repositories"):
                live = (each for each in page["repositories"] if not each["archived"])
                yield from ({"installation": installation, "repository": each} for each in live)

    def _pages(self, installation: int | None, path: str) -> Iterator[Any]:
        url: str | None = f"{path}?per_page={PAGE}"
        while url:
            headers, page = self._client(installation).requester.requestJsonAndCheck("GET", url)
            yield page
            links = parse_header_links(headers.get("link", ""))
            url = next((link["url"] for link in links if link.get("rel") == "next"), None)

    def _client(self, installation: int | None) -> Github:
        clients: dict[int | None, Github] = vars(self._local).setdefault("clients", {})
        if installation not in clients:
            clients[installation] = client(self._url, _Asking(lambda: self._credential(installation)))
        return clients[installation]

    def _credential(self, installation: int | None) -> str:
        if self.is_limited:
            raise Later("a rate limit", self._limited_until - time.time())
        credential = self._app_token() if installation is None else self._installation_token(installation)
        self._before_call()
        return credential

    def _app_token(self) -> str:
        # Signing reads the key anew each time, which takes longer than a call.
        if abs(time.time() - self._signed[1]) > _SIGNATURE_SECONDS:
            self._signed = self._signer.create_jwt(), time.time()
        return self._signed[0]

    def _installation_token(self, installation: int) -> str:
        with self._token_lock:
            token, expires_at = self._tokens.get(installation, ("", 0.0))
            if expires_at - time.time() < _TOKEN_MARGIN_SECONDS:
                path = f"/app/installations/{installation}/access_tokens"
                _, reply = self._client(None).requester.requestJsonAndCheck("POST", path)
                token = reply["token"]
                self._tokens[installation] = token, datetime.fromisoformat(reply["expires_at"]).timestamp()
            return token
