"""The tools that a model has in a search, as it is told of them."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from liger_perf_workflows.llm.agent import Tool

ORIGINAL = "original"
_FIGURE = re.compile(
    r"\d\s*(?:[x×](?!\s*\d)(?!\w)|%|per ?cent|(?:times|-fold) (?:fast|as fast|quick|less|slow)|[µμumn]s\b)", re.I
)


def _explanation(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    if _FIGURE.search(text):
        raise ValueError("it may claim no speed-up, time or percentage: the pull request gives the measured ones")
    return text


Explanation = Annotated[str, AfterValidator(_explanation)]
InTheCheckout = Annotated[str, AfterValidator(lambda path: path.removeprefix("./"))]
VersionName = Annotated[str, Field(description=f"`{ORIGINAL}`, a variant such as `v2`, or a draft such as `d1`.")]
Technique = Annotated[
    Explanation, Field(description="The whole change in at most 12 words, for a table and a pull request.")
]


class Read(Tool):
    """Shows a file of the checkout, or lists the files that match a glob. With `containing`, it shows the lines of
    those files that hold that text."""

    name = "read"
    path: InTheCheckout = Field(
        max_length=200, description="From the checkout's root, such as `test/utils.py` or `src/**/*.py`."
    )
    version: VersionName = ORIGINAL
    containing: str = ""
    first_line: int = Field(default=1, ge=1, description="A long file is shown in parts.")


class Replacement(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    path: InTheCheckout = Field(description="One of the editable files.")
    find: str = Field(description="Text that occurs exactly once in the file, as the earlier replacements left it.")
    through: str = Field(default="", description="If given, everything up to the end of its next occurrence goes too.")
    replace: str = Field(description="What takes its place.")


class Edit(Tool):
    """Makes a new draft from a version, formats it, and checks its source against the rules. The answer names the
    draft. Drafts are numbered in order, so later calls of the same turn can already name it. If it fails, they are
    not run."""

    name = "edit"
    is_relied_on = True
    base: VersionName
    technique: Technique
    replacements: list[Replacement] = Field(min_length=1, description="Applied in order.")


class Compile(Tool):
    """Compiles a version at each width of the profile. Gives each launch's grid, registers, spills and occupancy, and
    the peak memory, or else the error. It takes seconds, and checks no result."""

    name = "compile"
    version: VersionName


class Verify(Tool):
    """Compares a version with the original on hundreds of calls, proves that all of the edit ran, and compiles it for
    other GPUs. It stops at the first fault, and takes minutes if there is none."""

    name = "verify"
    version: VersionName


class Time(Tool):
    """Times a version beside the original at every shape, after a check of one call's results, and names each
    guardrail that it breaks."""

    name = "time"
    version: VersionName


class Profile(Tool):
    """Says where a version's time goes at the largest shape: GPU kernel by GPU kernel, on the host, and against the
    limit, with the hardware's counters where they can be read."""

    name = "profile"
    version: VersionName


class Submit(Tool):
    """Offers a draft as a variant. It is judged in full, its launch settings are swept, and the answer says which
    variant leads. Only a submitted draft can win, and only a few may be submitted. Submitting one again replaces its
    text."""

    name = "submit"
    version: str = Field(description="A draft.")
    technique: Technique
    hypothesis: Explanation = Field(
        description="For the pull request's reader: what limited the op, what the whole diff against the original does "
        "and why that helps. "
        "2 to 4 plain sentences, with no figures of speed or memory, and no names of drafts or variants."
    )


TOOLS: tuple[type[Tool], ...] = (Read, Edit, Compile, Verify, Time, Profile, Submit)
