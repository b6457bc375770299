"""`liger-perf registry` as a dry run, on Liger's own kernels and a real model."""

import json

from tests.runners.command_line import in_this_process


def registry(*words):
    done = in_this_process("registry", *words, "--json")
    return done.returncode, json.loads(done.stdout)


def test_ligers_kernels_are_added_found_in_a_model_checked_and_moved(liger, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_REGISTRY", str(tmp_path / "first"))
    where, kernels = ("--repo", liger, "--device", "cpu"), ["fused_linear_cross_entropy", "rms_norm", "swiglu"]
    assert registry("add", *kernels, *where)[0] == 0
    assert "has several results" in registry("add", "rope", *where)[1]["refused"][0]
    status, found = registry("measure", "qwen3", *where)
    assert (status, found["refused"]) == (0, [])
    assert len({each["entry"] for each in found["measurements"]}) == 3
    assert not any(each["kernel"] for each in found["measurements"])

    names = {each["name"][-8:]: each["name"] for each in registry("list")[1]["entries"]}
    heads = {}
    # A plain head, one with a soft cap, and one with a bias.
    for model in ("qwen3", "gemma2", "phi"):
        measured = (found if model == "qwen3" else registry("measure", model, *where)[1])["measurements"]
        (heads[model],) = (name for each in measured if (name := names[each["entry"][:8]]).startswith(kernels[0]))
    assert len(set(heads.values())) == 3

    call = heads["qwen3"], "rows=6", "width=32", "others=50", "frozen=weight"
    (one,) = registry("measure", *call, *where)[1]["measurements"]
    assert (list(one["shape"]["sizes"].values()), one["shape"]["trained"]) == ([6, 32, 50], [True, False, False])
    assert len(registry("measure", kernels[0], *call[1:], *where)[1]["measurements"]) == 9
    assert "but not all, of `_input`, `weight`" in registry("measure", call[0], "frozen=bias", *where)[1]["error"]

    listed, file = registry("list"), tmp_path / "exported.json"
    registry("export", file)
    monkeypatch.setenv("LIGER_PERF_REGISTRY", str(tmp_path / "second"))
    (changed := tmp_path / "changed.json").write_text(file.read_text().replace("tl.sigmoid", "tl.exp"))
    assert "changed after it was verified" in registry("import", changed, "--yes")[1]["error"]
    assert registry("import", file)[0] == 2 and registry("list")[1]["entries"] == []
    assert registry("import", file, "--yes")[0] == 0 and registry("list") == listed
    assert len(registry("remove", "swiglu")[1]["removed"]) == 1
    next((tmp_path / "second").glob("*/entry.json")).write_text("{}")
    assert registry("export", file)[0] == 1
    changed.write_text("{}")
    assert "holds no entry" in registry("import", changed, "--yes")[1]["error"]
