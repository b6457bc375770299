"""Links to the pages, for comments. A private repository's carry a key, which opens all its pages for a while."""

import hashlib
import time
from urllib.parse import urlencode

import jwt

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.context import Bot
from liger_perf_bot.history.recording import gpu_of
from liger_perf_bot.page_access import paths, visibility
from liger_perf_bot.store.history_tables import Visibility
from liger_perf_bot.store.tables import Job

KEY = "key"
# A link's text changes only this often in its lifetime, so that a status comment isn't edited for it alone.
_STEPS = 7


def job_page(bot: Bot, job: Job) -> str | None:
    """None where there are no pages to link to. It only reads the database."""
    return _link(bot, job, paths.job(job.key))


def kernel_page(bot: Bot, job: Job, kernel: str) -> str | None:
    """The kernel's history on the job's branch and GPU."""
    gpu = {"gpu": name} if (name := gpu_of(job)) else {}
    return _link(bot, job, paths.kernel(job.repository, kernel), **gpu, branch=job.base_branch)


def opens(settings: Settings, key: str, known: Visibility) -> bool:
    try:
        claims = jwt.decode(key.encode(errors="replace"), _secret(settings), ["HS256"], {"require": ["exp"]})
    except jwt.InvalidTokenError:
        return False
    return claims.get("for") == _subject(known)


def _link(bot: Bot, job: Job, path: str, **query: str) -> str | None:
    settings = bot.settings
    if not settings.public_url or settings.page_access == "off" or not job.repository_id:
        return None
    known = visibility.last_known(bot.store, job.repository_id)
    # A key in a public comment would still work on the day that the repository turns private.
    if known.private or settings.page_access == "signed":
        now, life = time.time(), settings.page_link_seconds
        claims = {"for": _subject(known), "exp": int(now - now % (life / _STEPS) + life)}
        query[KEY] = jwt.encode(claims, _secret(settings), "HS256")
    return f"{settings.public_url}/{path}{'?' * bool(query)}{urlencode(query)}"


def _subject(known: Visibility) -> str:
    """It changes whenever the repository is seen to be public, which voids the keys that its comments show."""
    return f"{known.repository_id}.{known.public_at:.3f}"


def _secret(settings: Settings) -> bytes:
    secret = settings.page_secret.get_secret_value() if settings.page_secret else settings.pem.strip()
    return hashlib.sha256(f"liger-perf pages {secret}".encode()).digest()
