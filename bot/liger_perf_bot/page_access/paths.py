"""Where each page is, from the bot's root."""

from urllib.parse import quote, urlencode


def job(key: str) -> str:
    return f"jobs/{quote(key, safe='')}"


def variant(key: str, number: int) -> str:
    return f"{job(key)}/variants/{number}"


def plot(key: str, digest: str) -> str:
    return f"{job(key)}/plots/{digest}.png"


def kernels(key: str) -> str:
    return f"{job(key)}/registry.json"


def ranking(repository: str, /, **query: object) -> str:
    return f"repos/{quote(repository)}{_query(query)}"


def kernel(repository: str, name: str, /, **query: object) -> str:
    return f"{ranking(repository)}/kernels/{quote(name, safe='')}{_query(query)}"


def export(repository: str, /, **query: object) -> str:
    return f"{ranking(repository)}/history.csv{_query(query)}"


def _query(query: dict[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"?{given}" if given else ""
