"""Small checkouts made of the sample kernels."""

from pathlib import Path

from liger_perf_workflows.liger.paths import SHARED_HELPERS, Texts, backend_file, kernel_file
from liger_perf_workflows.proposers.rewrites.catalog import RULES
from liger_perf_workflows.source.op_files import Project

FILE, BACKEND = kernel_file("sample"), backend_file("sample")
UTILITIES = {SHARED_HELPERS: "import torch\nimport triton\nimport triton.language as tl\n"}


def read(name):
    return (Path(__file__).parent / "samples" / f"{name}.py").read_text()


def changed(source, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def sample(name, *replacements):
    """Replacements come in pairs, and apply to whichever file holds the text."""
    files = dispatched() if name == "dispatched" else {FILE: read(name)}
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        path = next(path for path, source in files.items() if old in source)
        files[path] = files[path].replace(old, new)
    return files


def dispatched():
    source = read("loss")
    direct = source[source.index("def measure") : source.index("class Distance")]
    through_dispatcher = (
        "def measure(x, skip, impl=None, mode=None):\n"
        "    work = x.clone()\n"
        '    terms, work = dispatch("distance", work, skip, impl=impl, mode=mode)\n'
        "    return terms.sum(), work\n\n\n"
    )
    source = changed(source, "as tl\n", "as tl\nfrom liger_kernel.backends import dispatch\n")
    return {
        FILE: changed(source, direct, through_dispatcher),
        BACKEND: read("loss_backend"),
        "src/liger_kernel/backends.py": read("dispatcher"),
    }


def found(files, rule):
    project = Project.of("sample", Texts(UTILITIES | files))
    (its,) = (each for each in RULES if each.name == rule)
    return [rewrite.sources(project, suggestions=True) for rewrite in its.find(project)]


def rewritten(files, *rules):
    for rule in rules:
        (sources,) = found(files, rule)
        files = files | sources
    return files
