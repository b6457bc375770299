"""A repository's own settings, in `.github/liger-perf.yml`. docs/repository.md describes each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from liger_perf_bot.config import cron, yaml_file
from liger_perf_bot.config.settings import Settings
from liger_perf_workflows.options import exemptions
from liger_perf_workflows.options.kernel_requests import MOST_VARIANTS
from liger_perf_workflows.options.parsing import default_gpu, kernel_name, parse_request
from liger_perf_workflows.options.values import quoted, suggestion
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.requests import parse_watched_steps
from liger_perf_workflows.request import GpuFamily

FILE = exemptions.SETTINGS_FILE
MISNAMED_FILE = ".github/liger-perf.yaml"
FORMAT_VERSION = 1
LARGEST_FILE = 32 * 2**10
# It becomes part of an address. A colon would name another repository's branch.
REF = r"(?!.*\.\.)\w[\w./@^~+-]{0,199}"

ROLES = ("admin", "maintain", "write", "triage", "read")
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400, "w|weeks?": 604800}
# Finding a mistake's line reads the file again.
_MOST_MISTAKES_LISTED, _MOST_MISTAKES_READ = 5, 20
_MOST_SCHEDULES, _MOST_DEFAULTS = 20, 30
_ONE_CHECK = "Entries for one branch and GPU are one check, so they need the same `baseline`, `kernels` and `steps`."


def _listed(value: object) -> object:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


def _labels(value: object) -> object:
    if isinstance(value, str) and re.search(r"[^,\s]\s+[^,\s]", value):
        raise ValueError(f"{quoted(value)} has a space in a label. Write a list, like `[self-hosted, h100]`")
    return _listed(value)


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    for names, length in _UNITS.items():
        if found := re.fullmatch(rf"([0-9]{{1,7}}(?:\.[0-9]{{1,2}})?) ?(?:{names})", value.lower()):
            return float(found[1]) * length
    raise ValueError(f"{quoted(value)} isn't a time. Write it like `90m`, `2h` or `7d`")


def _whole(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Pydantic would read 500.000, which may mean half a million, as 500.
    if not re.fullmatch(r"[0-9]{1,12}|[0-9]{1,3}([,_ ][0-9]{3}){1,3}", value):
        raise ValueError(f"{quoted(value)} isn't a whole number in digits")
    return re.sub(r"\D", "", value)


def _role(word: str) -> str:
    if word.lower() in ("true", "false", "on", "off", "yes", "no"):
        raise ValueError("This takes roles, like `[admin, maintain, write]`, and not a yes or a no")
    if word.lower() not in ROLES:
        advice = f"{suggestion(word, ROLES)} A custom role goes under `custom_roles`, and a person under `users`"
        raise ValueError(f"{quoted(word)} isn't one of GitHub's roles ({', '.join(ROLES)}).{advice}")
    return word.lower()


def _word(what: str, pattern: str) -> AfterValidator:
    def check(word: str) -> str:
        if not re.fullmatch(pattern, word):
            raise ValueError(f"{quoted(word)} isn't {what}")
        return word.removeprefix("@")

    return AfterValidator(check)


def _one_or_more(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _kernel(word: str) -> str:
    if word.lower() == "all":
        raise ValueError("To check all kernels, leave `kernels` out")
    try:
        return kernel_name(word)
    except Refusal as refusal:
        raise ValueError(str(refusal).rstrip(".")) from None


def _steps(lines: tuple[str, ...]) -> tuple[str, ...]:
    try:
        if any(each.wanted for each in parse_watched_steps(lines)):
            raise Refusal("A schedule can't read a config file. Name a model of the registry, a type or a Hub id.")
    except Refusal as refusal:
        raise ValueError(str(refusal).rstrip(".")) from None
    return lines


def _path(word: str) -> str:
    try:
        return exemptions.pattern(word)
    except Refusal as refusal:
        raise ValueError(str(refusal).rstrip(".")) from None


def _family(word: object) -> GpuFamily:
    if not isinstance(word, str):
        raise ValueError("`gpu` takes one family. Write an entry for each")
    try:
        return default_gpu({"gpu": word})
    except Refusal as refusal:
        raise ValueError(str(refusal).removesuffix(".")) from None


def _version(number: int) -> int:
    if number != FORMAT_VERSION:
        raise ValueError(f"This bot reads version {FORMAT_VERSION}")
    return number


_Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
_Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
_Login = Annotated[str, _word("a person's login (for a team, give it a role)", r"@?[A-Za-z0-9][\w-]{0,38}")]
_Label = Annotated[str, _word("a runner's label", r"[A-Za-z0-9][\w .:/=-]{0,99}")]
_CustomRole = Annotated[str, _word("a role's name", r"\w[\w .-]{0,99}")]
_Ref = Annotated[str, _word("a branch, a tag or a commit", REF)]
_Cron = Annotated[str, AfterValidator(cron.checked)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class People(_Section):
    roles: Annotated[tuple[Annotated[str, AfterValidator(_role)], ...], BeforeValidator(_listed)] = ()
    custom_roles: Annotated[tuple[_CustomRole, ...], BeforeValidator(_listed)] = ()
    users: Annotated[tuple[_Login, ...], BeforeValidator(_listed)] = ()

    @model_validator(mode="before")
    @classmethod
    def _roles_alone(cls, value: Any) -> Any:
        return {"roles": value} if isinstance(value, list | str) else value

    def include(self, login: str, role: str) -> bool:
        by_role = role.lower() in map(str.lower, (*self.roles, *self.custom_roles))
        return by_role or login.lower() in map(str.lower, self.users)


class _Budgets(_Section):
    variants: Annotated[_Count, Field(le=MOST_VARIANTS)] = MOST_VARIANTS
    stage_time: _Seconds | None = None
    model_tokens: Annotated[int, BeforeValidator(_whole)] | None = None
    jobs_per_person: _Count | None = None


class ScheduledCheck(_Section):
    cron: Annotated[tuple[_Cron, ...], BeforeValidator(_one_or_more), Field(min_length=1)]
    branch: _Ref | None = None
    gpu: Annotated[GpuFamily, BeforeValidator(_family)] | None = None
    baseline: _Ref | None = None
    kernels: Annotated[tuple[Annotated[str, AfterValidator(_kernel)], ...], BeforeValidator(_listed)] = ()
    steps: Annotated[tuple[str, ...], BeforeValidator(_one_or_more), AfterValidator(_steps)] = ()

    @model_validator(mode="before")
    @classmethod
    def _cron_alone(cls, value: Any) -> Any:
        return {"cron": value} if isinstance(value, str) else value

    def agrees_with(self, other: Self) -> bool:
        return (self.baseline, {*self.kernels, *self.steps}) == (other.baseline, {*other.kernels, *other.steps})


@dataclass(frozen=True)
class Rules:
    """A repository's settings over the operator's. Its budgets can only be lower."""

    commanders: People
    approvers: People
    runners: dict[GpuFamily, tuple[str, ...]]
    defaults: dict[str, str]
    variants: int
    stage_seconds: float
    model_tokens: int
    jobs_per_person: int
    checkpoint_seconds: float


class Policy(_Section):
    version: Annotated[int, AfterValidator(_version)] = FORMAT_VERSION
    commanders: People | None = None
    approvers: People | None = None
    runners: dict[GpuFamily, Annotated[tuple[_Label, ...], BeforeValidator(_labels), Field(min_length=1)]] = {}
    budgets: _Budgets = _Budgets()
    checkpoint_expiry: _Seconds | None = None
    defaults: dict[str, str] = {}
    auto_bench: People = People()
    bench_ignore: Annotated[tuple[Annotated[str, AfterValidator(_path)], ...], BeforeValidator(_listed)] = ()
    schedule: Annotated[tuple[ScheduledCheck, ...], BeforeValidator(_one_or_more)] = ()

    def checks(self, default_branch: str) -> dict[tuple[str, GpuFamily], ScheduledCheck]:
        """By branch and GPU family. Entries that share both are one check, with the cron lines of all."""
        found: dict[tuple[str, GpuFamily], ScheduledCheck] = {}
        for entry in self.schedule:
            place = entry.branch or default_branch, entry.gpu or default_gpu(self.defaults)
            first = found.get(place, entry)
            # The file alone doesn't show that an entry which names the default branch meets one which names none.
            if not entry.agrees_with(first):
                raise Refusal(f"`{FILE}`, `schedule` of {quoted(place[0])}: {_ONE_CHECK}")
            found[place] = first.model_copy(update={"cron": tuple(dict.fromkeys(first.cron + entry.cron))})
        return found

    def over(self, settings: Settings) -> Rules:
        budgets, tokens = self.budgets, settings.model_token_budget
        return Rules(
            commanders=self.commanders or People.model_construct(roles=settings.command_roles),
            approvers=self.approvers or People.model_construct(roles=settings.approver_roles),
            runners=self.runners or {GpuFamily.AUTO: ("self-hosted", "gpu")},
            defaults=self.defaults,
            variants=budgets.variants,
            stage_seconds=min(budgets.stage_time or settings.stage_seconds, settings.stage_seconds),
            model_tokens=tokens if budgets.model_tokens is None else min(budgets.model_tokens, tokens),
            jobs_per_person=min(budgets.jobs_per_person or settings.jobs_per_person, settings.jobs_per_person),
            checkpoint_seconds=self.checkpoint_expiry or settings.checkpoint_seconds,
        )


def find_policy(read: Callable[[str], bytes | None]) -> Policy:
    content = read(FILE)
    if content is None and read(MISNAMED_FILE) is not None:
        raise Refusal(f"`{MISNAMED_FILE}` isn't read. Rename it to `{FILE}`.")
    return parse_policy(content)


def parse_policy(content: bytes | None) -> Policy:
    """A refusal has one line for each mistake."""
    if content is None:
        return Policy()
    if len(content) > LARGEST_FILE:
        raise Refusal(f"`{FILE}` is larger than {LARGEST_FILE // 2**10} KB.")
    try:
        document = yaml_file.read(content)
        policy = Policy.model_validate({} if document.value is None else document.value)
        mistakes = _mistaken_defaults(policy, document) or _mistaken_schedule(policy, document)
        # Not in the model, which must still read the settings that jobs started with.
        if document.has(("approvers",)) and policy.approvers in (None, People()):
            cause = "`approvers` names nobody. List roles or users, or remove it to get the bot's default."
            mistakes.append((document.line(("approvers",)), cause))
    except yaml_file.Mistake as mistake:
        mistakes = [(mistake.line, str(mistake))]
    except ValidationError as error:
        # A list whose only item is wrong is reported as too short as well.
        faults = [each for each in error.errors() if each["type"] != "too_short" or not each["input"]]
        mistakes = [(_line(document, fault["loc"]), _explained(fault)) for fault in faults[:_MOST_MISTAKES_READ]]
    if mistakes:
        listed = sorted(mistakes)[:_MOST_MISTAKES_LISTED]
        raise Refusal("\n".join(f"`{FILE}`, line {line}: {cause}" for line, cause in listed))
    return policy


def _mistaken_defaults(policy: Policy, document: yaml_file.Document) -> list[tuple[int, str]]:
    mistakes, good = [], dict[str, str]()
    if len(policy.defaults) > _MOST_DEFAULTS:
        return [(document.line(("defaults",)), f"`defaults` can have at most {_MOST_DEFAULTS} options.")]
    for name, value in policy.defaults.items():
        try:
            request = parse_request("kernel", [f"{key}={word}" for key, word in {**good, name: value}.items()])
            if "max_variants" in request.model_fields_set and request.max_variants > policy.budgets.variants:
                raise Refusal(f"The default is over the budget of {policy.budgets.variants} variants.")
            good[name] = value
        except Refusal as refusal:
            mistakes.append((document.line(("defaults", name)), str(refusal)))
    return mistakes


def _mistaken_schedule(policy: Policy, document: yaml_file.Document) -> list[tuple[int, str]]:
    if len(policy.schedule) > _MOST_SCHEDULES:
        return [(document.line(("schedule",)), f"`schedule` can have at most {_MOST_SCHEDULES} entries.")]
    mistakes, firsts = [], dict[object, ScheduledCheck]()
    for index, entry in enumerate(policy.schedule):
        first = firsts.setdefault((entry.branch, entry.gpu or default_gpu(policy.defaults)), entry)
        if not entry.agrees_with(first):
            mistakes.append((document.line(("schedule", index)), _ONE_CHECK))
    return mistakes


def _line(document: yaml_file.Document, place: yaml_file.Place) -> int:
    # A bare list of roles has no `roles` key, and an only entry needn't be in a list.
    return max(document.line(tuple(step for step in place if step != left_out)) for left_out in (None, "roles", 0))


def _explained(fault: ErrorDetails) -> str:
    names = [step for step in fault["loc"] if isinstance(step, str) and step != "[key]"]
    name = quoted(names[-1]) if names else "The file"
    if fault["type"] == "extra_forbidden":
        sections: dict[str, type[_Section]] = {"budgets": _Budgets, "schedule": ScheduledCheck}
        known = (Policy if len(names) == 1 else sections.get(names[0], People)).model_fields
        return f"{name} isn't a setting here.{suggestion(names[-1], known) or ' Those are: ' + ', '.join(known) + '.'}"
    if fault["type"] == "enum":
        return f"{name} isn't a GPU family ({', '.join(GpuFamily)}).{suggestion(names[-1], map(str, GpuFamily))}"
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
        return cause if cause.endswith("?") else f"{cause}."
    shapes = {
        "model_type": "must hold `key: value` lines",
        "dict_type": "must hold `key: value` lines",
        "tuple_type": "must be a list",
        "missing": "is missing",
        "too_short": "can't be empty",
        "string_type": "must be plain words",
    }
    return f"{name} {shapes.get(fault['type']) or fault['msg'].removeprefix('Input ')}."
