"""Edits are checked by running them: a kernel that only notes how it was launched stands in for Triton's."""

import random
import textwrap
from collections import namedtuple
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fixtures.made_up import FILE, MACHINE, case
from liger_perf_workflows.lab.readings import CaseTrace, Launch, Reading
from liger_perf_workflows.proposers.launch_settings import wording
from liger_perf_workflows.proposers.launch_settings.candidates import candidates
from liger_perf_workflows.proposers.launch_settings.edit import Branch, Edit, write_back
from liger_perf_workflows.proposers.launch_settings.fit import Table
from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.launch_settings.sites import find_sites
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.base import Base
from liger_perf_workflows.source.gpu_checks import gpu_condition

WHOLE_ROW = "tl.arange(0, BLOCK)"
TILE = "tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)"
LOOP = "for i in range(0, n, BLOCK): tl.arange(0, BLOCK)"
MATRIX_LOOP = "for i in range(0, n, 64): tl.dot(n, n)"
GRID = "sms = gpu.multi_processor_count\nbuffer = [0] * sms\nkernel[(sms,)](buffer, BLOCK=n_cols, num_warps=warps)"


def source_of(host, body=WHOLE_ROW):
    function = f"def op(n_rows, n_cols, warps=4):\n{textwrap.indent(host, '    ')}\n"
    return f"import math\n\n@jit\ndef kernel(n, BLOCK):\n    {body}\n\n{function}"


def sites_of(source, shapes=((8192, 4096),), case=case):
    line = next(number for number, text in enumerate(source.splitlines(), 1) if "kernel[" in text)

    def trace(rows, width):
        where = {
            "name": "kernel",
            "in_pass": Pass.FORWARD,
            "path": FILE,
            "line": line,
            "grid": (132,),
            "tensors": ["x"],
        }
        compiled = {
            "num_warps": 4,
            "num_stages": 3,
            "registers": 32,
            "spill_bytes": 0,
            "occupancy": 1,
            "possible_occupancy": 1,
        }
        launch = Launch(
            **where,
            **compiled,
            constants={"BLOCK": width, "AHEAD": 1},
            integers={"n_rows": rows, "n_cols": width, "sms": 132, "vocabulary": 32000},
        )
        return CaseTrace(case=case(rows, width), reading=Reading(peak_bytes=1, launches=[launch]), work={})

    return find_sites({FILE: source}, [trace(*shape) for shape in shapes], Pass.FULL)


def run(source, rows=8192, width=4096, arch="hopper", **given):
    seen = {}

    class Kernel:
        def __getitem__(self, grid):
            return lambda *args, **options: seen.update(options, grid=grid, args=args)

    names = {
        "jit": lambda _: Kernel(),
        "gpu": SimpleNamespace(multi_processor_count=132),
        "infer_device_arch": lambda: arch,
        **given,
    }
    exec(source.replace("from liger_kernel.utils import infer_device_arch", ""), names)
    seen["returned"] = names["op"](rows, width)
    return seen


def edited(source, machine=MACHINE, **values):
    setting = tuple((Kind(kind), value) for kind, value in values.items())
    site = next(site for site in sites_of(source) if set(values) <= set(site.knobs))
    edit = Edit(site, gpu_condition(machine, site.tensor_name), [Branch("n_cols <= 4096", setting, ("Why.",))])
    return write_back({FILE: source}, [edit]).sources[FILE]


@pytest.mark.parametrize(
    "host",
    [
        "kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)",
        "kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)\nreturn warps",
        "kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=min(warps, 8))",
        "kernel[(n_rows,)](1, BLOCK=n_cols)",
        "kernel[(n_rows,)](\n    1,\n    BLOCK=n_cols,  # a comment\n)",
        "options = {'num_warps': warps}\nkernel[(n_rows,)](1, BLOCK=n_cols, **options)",
        "if n_rows < 0:\n    pass\nelif n_rows:\n    kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)",
        "with memoryview(b''):\n    # a comment\n    kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)",
    ],
)
def test_warps_change_for_that_launch_shape_and_gpu_alone(host):
    source = source_of(host)
    new, untouched = edited(source, num_warps=32), {"num_warps": 4} | run(source)
    assert run(new) == untouched | {"num_warps": 32}
    assert run(new, arch="cdna3") == untouched
    assert run(new, width=8192)["num_warps"] == 4
    assert new.count("# a comment") == source.count("# a comment")
    assert "import math\nfrom liger_kernel.utils import infer_device_arch\n" in new


@pytest.mark.parametrize(
    ("kind", "hip", "capability", "warps"),
    [("cuda", None, (9, 0), 32), ("cuda", None, (8, 0), 4), ("cuda", "6.0", (9, 0), 4), ("xpu", None, None, 4)],
)
def test_a_release_that_names_no_gpu_asks_the_driver_once(kind, hip, capability, warps):
    asked = []
    cuda = SimpleNamespace(get_device_capability=lambda device: asked.append(device) or capability)
    given = {
        "torch": SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip=hip)),
        "tensor": SimpleNamespace(device=namedtuple("Device", "type")(kind)),
    }
    host = "x = tensor\nfor _ in range(3):\n    kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)"
    older = MACHINE.model_copy(update={"liger_arch": None})
    new = edited(edited(source_of(host), older, num_warps=8), older, num_warps=32)
    assert run(new, **given)["num_warps"] == warps
    assert len(asked) <= 1
    assert new.count("lru_cache") == 2


@pytest.mark.parametrize(
    ("body", "block", "width", "largest"),
    [
        (LOOP, 4096, 4096, 4096),
        (LOOP, 2048, 4096, 4096),
        (LOOP, 256, 3000, 4096),
        (LOOP, 256, 128256, 8192),
        (LOOP, 8192, 128256, 16384),
        (f"{LOOP}; tl.load(n + tl.arange(0, BLOCK), mask=n)", 1024, 4096, 4096),
        (f"{LOOP}; tl.load(n + tl.arange(0, BLOCK))", 1024, 4096, 1024),
        (f"{LOOP}; tl.arange(0, 64)", 256, 128256, 512),
    ],
)
def test_how_far_a_block_may_grow(body, block, width, largest):
    (site,) = sites_of(source_of("block = n_cols\nkernel[(n_rows,)](1, BLOCK=block)", body), [(8192, width)])
    launch = site.launches[0].model_copy(update={"constants": {"BLOCK": block}})
    assert max(dict(each).get(Kind.BLOCK, 0) for each in candidates(site, launch, MACHINE)) == largest


def test_a_dry_run_tries_no_fewer_warps():
    (site,) = sites_of(source_of(GRID), [(8192, 4096)])

    def warps(machine):
        return {dict(each).get(Kind.WARPS) for each in candidates(site, site.launches[0], machine)} - {None}

    own = site.launches[0].num_warps
    assert min(warps(MACHINE)) < own == min(warps(MACHINE.model_copy(update={"simulated": True})))


def test_a_wider_grid_widens_the_buffers_made_for_it():
    launched = run(edited(source_of(GRID), grid=2, num_warps=8))
    assert (launched["grid"], len(launched["args"][0]), launched["num_warps"]) == ((264,), 264, 8)


@pytest.mark.parametrize(
    ("count", "is_a_knob"),
    [
        ("gpu.multi_processor_count if gpu else 1", True),
        ("min(n_rows, 2 * gpu.multi_processor_count)", True),
        ("num_sms(0)", True),
        ("utils.get_sm_count()", True),
        ("n_rows // gpu.multi_processor_count", False),
        ("triton.cdiv(n_rows, num_sms())", False),
        ("prism_count()", False),
    ],
)
def test_the_multiprocessors_are_counted_in_many_ways(count, is_a_knob):
    sites = sites_of(source_of(GRID.replace("gpu.multi_processor_count", count)))
    assert any(Kind.GRID in site.knobs for site in sites) == is_a_knob


def test_a_smaller_block_reaches_the_grid_that_tiles_with_it():
    source = source_of("block = n_cols\ngrid = (n_rows, math.ceil(n_cols / block))\nkernel[grid](1, block)", TILE)
    launched = run(edited(source, block=1024))
    assert (launched["grid"], launched["args"]) == ((8192, 4), (1, 1024))


SCALED_TILE = f"tl.load(n + {TILE}) * tl.load(n + tl.program_id(0))"
BY_META = "lambda meta: (n_cols // meta['BLOCK'],)"
CONSTANTS = {"SIZE": 4096, "settings": SimpleNamespace(SIZE=1)}


def block_and_grid(source, **given):
    launched = run(source, **CONSTANTS, **given)
    block = launched.get("BLOCK") or [*launched["args"], 4096][1]
    return block, launched["grid"]({"BLOCK": block}) if callable(launched["grid"]) else launched["grid"]


@pytest.mark.parametrize(
    ("host", "body", "programs"),
    [
        ("kernel[(1,)](1, BLOCK=4096)", LOOP, 1),
        ("kernel[(1,)](1, 4096)", LOOP, 1),
        ("kernel[(1,)](1, SIZE)", LOOP, 1),
        ("kernel[(1,)](1, BLOCK=min(SIZE, n_cols))", LOOP, 1),
        ("kernel[(1,)](1)", LOOP, 1),
        ("options = {'BLOCK': 4096}\nkernel[(1,)](1, **options)", LOOP, 1),
        ("options = dict(BLOCK=4096)\nkernel[(1,)](*[1], **options)", LOOP, 1),
        ("kernel[(1,)](1, 4096)", "for i in range(tl.cdiv(n, BLOCK)): i * BLOCK + tl.arange(0, BLOCK)", 1),
        (
            "kernel[(1,)](1, 4096)",
            "k = (n + BLOCK - 1) // BLOCK\n    for i in tl.range(0, k): BLOCK * i + tl.arange(0, BLOCK)",
            1,
        ),
        (f"kernel[{BY_META}](1, BLOCK=4096)", TILE, 4),
        (f"block = 4096\ngrid = {BY_META}\nkernel[grid](1, BLOCK=block)", TILE, 4),
        ("def grid(meta):\n    return (n_cols // meta['BLOCK'],)\nkernel[grid](1, BLOCK=SIZE)", TILE, 4),
        ("tiles = n_cols // SIZE\ngrid = (tiles,)\nkernel[grid](settings.SIZE, SIZE, SIZE=0)", TILE, 4),
        ("block: int = 4096\ngrid: tuple = (n_cols // block,)\nkernel[grid](1, block)", TILE, 4),
        ("block = 4096\ndef grid(meta):\n    return (n_cols // block,)\nkernel[grid](1, block)", TILE, 4),
        ("kernel[(n_cols // SIZE,)](\n    1,\n    BLOCK=SIZE,\n)", TILE, 4),
    ],
)
def test_a_block_changes_however_it_is_passed(host, body, programs):
    new = edited(source_of(host, body), block=1024, num_warps=8)
    assert block_and_grid(new) == (1024, (programs,))
    assert block_and_grid(new, arch="cdna3") == (4096, (1,))
    assert run(new, **CONSTANTS).keys() >= run(source_of(host, body), **CONSTANTS).keys()


@pytest.mark.parametrize(
    ("host", "body"),
    [
        pytest.param("kernel[(1,)](1, 4096)", WHOLE_ROW, id="it spans the row"),
        pytest.param("kernel[(n_cols // 4096,)](1, 4096)", TILE, id="the grid has its own copy"),
        pytest.param("kernel[(n_cols // 4096,)](1, 4096)", f"{LOOP}; {TILE}", id="the same with a loop"),
        pytest.param(f"kernel[{BY_META}](1, 4096)", f"tl.sum({TILE})", id="a sum for each tile"),
        pytest.param("sums = [0] * SIZE\nkernel[(n_cols // SIZE,)](sums, SIZE)", TILE, id="a buffer counts on it"),
        pytest.param("kernel[(n_cols // SIZE,)](1, SIZE)\nreturn SIZE", TILE, id="later code counts on it"),
        pytest.param("assert n_cols % SIZE == 0\nkernel[(1,)](1, SIZE)", LOOP, id="earlier code counts on it"),
        pytest.param("kernel[(1,)](1, 4096)", f"{LOOP}; tl.load(n + i // BLOCK)", id="a scale for each step"),
        pytest.param(f"kernel[{BY_META}](1, 4096)", SCALED_TILE, id="a scale for each tile"),
        pytest.param("kernel[(1,)](*[1, 4096])", LOOP, id="behind a star"),
        pytest.param("options = {'BLOCK': 4096}\nkernel[(1,)](1, **options)\nreturn options", LOOP, id="used again"),
        pytest.param("kernel[(1,)](1, **settings())", LOOP, id="options with no name"),
        pytest.param(
            "block = n_cols\nkernel[(8192 // block,)](1, block)", WHOLE_ROW, id="a row, in a grid that it sizes"
        ),
        pytest.param("kernel[(8192 // SIZE,)](1, SIZE)", WHOLE_ROW, id="the same with a constant"),
        pytest.param("kernel[(1,)](1, 4096)", f"{LOOP}; tl.arange(0, 64)", id="blocks along two axes"),
    ],
)
def test_a_fixed_block_stays_where_other_code_may_count_on_it(host, body):
    assert not any(Kind.BLOCK in site.knobs for site in sites_of(source_of(host, body)))


@pytest.mark.parametrize(
    ("host", "is_shared"),
    [
        ("kernel[(1,)](1, block)\nother[0](block)", True),
        ("if n_rows:\n    kernel[(1,)](1, block)\nother[0](block)", True),
        ("if n_rows:\n    kernel[(1,)](1, block)\nelse:\n    other[0](block)", False),
        ("if not n_rows:\n    return other[0](block)\nkernel[(1,)](1, block)", False),
    ],
)
def test_a_launch_gets_its_own_block_where_another_in_the_call_shares_the_variable(host, is_shared):
    new, others = edited(source_of(f"block = n_cols\n{host}", LOOP), block=1024), []
    assert run(new, other=[others.append])["args"] == (1, 1024)
    assert (others, "tuned_block" in new) == ([4096] * is_shared, is_shared)


def test_options_that_other_calls_share_stay_as_they_are():
    shared = {"BLOCK": 4096, "num_warps": 4}
    new = edited(source_of("options = cached()\nkernel[(1,)](1, **options)", LOOP), block=1024, num_warps=8)
    launched = run(new, cached=lambda: shared)
    assert (launched["BLOCK"], launched["num_warps"], new.count("dict(")) == (1024, 8, 1)
    assert shared == {"BLOCK": 4096, "num_warps": 4}


def test_stages_stay_unsaid_for_other_gpus():
    new = edited(source_of("kernel[(n_rows,)](1, BLOCK=n_cols)", MATRIX_LOOP), num_stages=5)
    assert (run(new)["num_stages"], "num_stages" in run(new, arch="cdna3")) == (5, False)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [(WHOLE_ROW, {"num_warps"}), (LOOP, {"num_warps", "block"}), (MATRIX_LOOP, {"num_warps", "num_stages"})],
)
def test_a_knob_is_offered_only_where_it_is_valid_and_does_something(body, kinds):
    sites = sites_of(source_of("block = n_cols\nkernel[(n_rows,)](1, BLOCK=block)", body))
    assert {kind for site in sites for kind in site.knobs} == kinds


PIPELINED = "for i in tl.range(0, n, num_stages=AHEAD): tl.load(i, mask=n) + tl.load(n, mask=n) + tl.load(n)"


def test_a_loop_gets_its_depth_beside_the_grid():
    new = edited(source_of(GRID, PIPELINED), grid=2, depth=3)
    assert (run(new)["grid"], run(new)["AHEAD"], run(new, arch="cdna3")["AHEAD"]) == ((264,), 3, 1)


@pytest.mark.parametrize(("width", "depths"), [(4096, {2, 3, 5}), (8192, {2, 3}), (16384, {2}), (32768, set())])
def test_rows_in_flight_fit_in_shared_memory_in_any_dtype(width, depths):
    (site,) = sites_of(source_of(GRID, PIPELINED), [(8192, width)])
    assert {dict(each).get(Kind.DEPTH) for each in candidates(site, site.launches[0], MACHINE)} - {None} == depths


def test_warps_go_with_the_block_which_never_shares_a_shape_with_a_wider_grid():
    host = "sms = gpu.multi_processor_count\nblock = n_cols\nkernel[(sms, n_cols // block)](1, block, num_warps=warps)"
    grid, block = sites_of(source_of(host, TILE))
    assert (set(grid.knobs), set(block.knobs)) == ({Kind.GRID}, {Kind.BLOCK, Kind.WARPS})
    gains = {(grid, ((Kind.GRID, 2),)): {0: 0.2}, (block, ((Kind.BLOCK, 1024),)): {0: 0.3}}
    assert [each.site for each in Table([case(8192, 4096)], [1], gains).fitted()] == [block]


@pytest.mark.parametrize(
    ("launch", "bounded"),
    [
        ("kernel[(n_rows,)](n_cols, BLOCK=min(vocabulary, 64))", "n_cols"),
        ("kernel[(n_rows,)](vocabulary, BLOCK=min(vocabulary, 64))", "vocabulary"),
        ("block = min(vocabulary, 64)\nkernel[(n_rows,)](vocabulary, BLOCK=block)", "vocabulary"),
        ("kernel[(n_rows,)](vocabulary, BLOCK=64)", "n_cols"),
    ],
)
def test_a_rule_is_bound_by_the_size_that_the_kernel_works_on(launch, bounded):
    (site,) = sites_of(source_of(f"vocabulary = 32000\n{launch}"))
    clause = Table([case(8192, 4096)], [1], {(site, ((Kind.WARPS, 16),)): {0: 0.5}}).best_addition([], set())
    words = {"n_cols": "at widths 2049–4096", "vocabulary": "where vocabulary is 16385–32768"}
    assert (site.width_name, wording.change(clause)) == (bounded, f"16 warps in forward {words[bounded]}")


@pytest.mark.parametrize(
    ("compiled", "reason"),
    [
        ({"registers": 32, "possible_occupancy": 1, "occupancy": 1}, "Fewer registers per thread"),
        ({"registers": 32, "occupancy": 0.5}, "More resident warps"),
        ({}, "Fewer elements per thread"),
    ],
)
def test_a_comment_names_registers_only_where_they_held_warps_back(compiled, reason):
    (site,) = sites_of(source_of("kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)"))
    before = site.launches[0].model_copy(update={"registers": 64, "possible_occupancy": 0.5, "occupancy": 0.1})
    after, clause = before.model_copy(update=compiled | {"num_warps": 16}), Mock(setting=((Kind.WARPS, 16),))
    assert wording.comments(clause, before, after, MACHINE)[0].startswith(reason)


def test_an_autotuned_kernel_is_left_alone():
    assert sites_of(source_of(GRID).replace("@jit", "@triton.autotune(configs=[])\n@jit")) == []


def best_condition(setting, gains):
    """`gains` is by rows and width; None where the setting does harm."""
    (site,) = sites_of(source_of(GRID), list(gains))
    harmless = {index: gain for index, gain in enumerate(gains.values()) if gain is not None}
    table = Table([case(*shape) for shape in gains], [1 / len(gains)] * len(gains), {(site, setting): harmless})
    clause = table.best_addition([], set())
    return clause and wording.shape_condition(clause)


def test_a_wider_grid_keeps_off_the_rows_where_it_costs_too_much():
    gains = {(1024, 4096): None, (2048, 4096): 0.08, (8192, 4096): 0.15, (8192, 2048): 0.2, (8192, 8192): None}
    assert best_condition(((Kind.GRID, 2),), gains) == "1024 < n_cols <= 4096 and n_rows >= 8 * sms"


def test_a_wider_grid_has_a_row_minimum_where_the_rows_are_several_axes():
    def in_batches(rows, width):
        flat = case(rows, width)
        return flat.model_copy(update={"args": (flat.main.model_copy(update={"shape": (4, rows // 4, width)}),)})

    (site,) = sites_of(source_of(GRID), [(65536, 128)], in_batches)
    clause = Table([in_batches(65536, 128)], [1], {(site, ((Kind.GRID, 8),)): {0: 0.5}}).best_addition([], set())
    assert wording.shape_condition(clause) == "64 < n_cols <= 128 and n_rows >= 256 * sms"


def test_a_range_ends_at_a_power_of_two_and_never_at_a_width_that_was_measured():
    gains = {(8192, 14336): None, (8192, 18432): 0.4, (8192, 18944): 0.4}
    assert best_condition(((Kind.WARPS, 16),), gains) == "16384 < n_cols <= 32768"
    assert best_condition(((Kind.WARPS, 16),), gains | {(8192, 29568): None}) is None


def test_a_setting_that_helps_nowhere_gives_no_clause():
    assert best_condition(((Kind.WARPS, 16),), {(8192, 4096): -0.01, (8192, 8192): None}) is None


def test_a_range_leaves_no_gap_at_a_block_that_was_not_measured():
    assert best_condition(((Kind.WARPS, 16),), {(8192, 128): 0.3, (8192, 4096): 0.1}) == "64 < n_cols <= 4096"


@pytest.mark.parametrize(("warps", "name"), [(1, "1 warp in forward"), (2, "2 warps in forward")])
def test_a_setting_is_named_in_the_singular_or_the_plural(warps, name):
    (site,) = sites_of(source_of("kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)"))
    assert wording.setting_name(site, ((Kind.WARPS, warps),)) == name


def test_a_setting_that_two_launches_get_is_said_once():
    change, notebook = Change(key="one kernel", words="16 warps in backward"), Mock(next_name="v1")
    changes = [change, change, change.model_copy(update={"key": "another"})]
    variant = Base({}, None).variant(notebook, "the sweep", changes, "", {}, [])
    assert (variant.technique, variant.changes) == ("16 warps in backward", changes[1:])


def test_a_reason_that_all_branches_share_is_given_once():
    source = source_of("kernel[(n_rows,)](1, BLOCK=n_cols, num_warps=warps)")
    (site,) = sites_of(source)
    branches = [
        Branch("n_cols <= 1024", ((Kind.WARPS, 2),), ("Both.",)),
        Branch("n_cols <= 4096", ((Kind.WARPS, 8),), ("Both.", "Wide.")),
    ]
    after = write_back({FILE: source}, [Edit(site, gpu_condition(MACHINE, site.tensor_name), branches)]).sources[FILE]
    assert [line for line in after.splitlines() if "#" in line] == ["        # Both.", "            # Wide."]
    assert [run(after, width=width)["num_warps"] for width in (1024, 4096, 8192)] == [2, 8, 4]


def test_a_clause_that_later_ones_have_hollowed_out_gives_way():
    shapes = [(2048, width) for width in (8192, 16384, 32768)]
    (site,) = sites_of(source_of("block = n_cols\nkernel[(n_rows,)](1, BLOCK=block)", LOOP), shapes)
    warps, block = (Kind.WARPS, 32), (Kind.BLOCK, 8192)
    gains = {
        (site, ((Kind.BLOCK, 16384), warps)): {1: 0.06, 2: 0.9},
        (site, (warps,)): {0: 0.1, 1: 0.06, 2: 0},
        (site, (block,)): {0: 0, 1: -0.01, 2: 0.98},
    }
    table = Table([case(*shape) for shape in shapes], [0.25, 1, 0.25], gains)
    assert len(table.fitted()) == 3
    assert sorted(map(wording.change, table.simplest())) == [
        "32 warps in forward at widths 4097–16384",
        "blocks of 8192 in forward at widths 16385–32768",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_simplest_fit_stays_readable_and_gains_about_as_much(seed):
    rng, shapes = random.Random(seed), [(rows, 2**power) for power in range(10, 15) for rows in (2048, 8192)]
    (site,) = sites_of(source_of(GRID), shapes)
    settings = [((kind, value),) for kind in (Kind.GRID, Kind.WARPS) for value in (2, 4, 8)]
    gains = {(site, each): {i: rng.uniform(0, 0.3) for i in range(10) if rng.random() < 0.8} for each in settings}
    table = Table([case(*shape) for shape in shapes], [0.1] * 10, gains)

    def gained(clauses):
        return sum(0.1 * gains[site, each.setting][index] for index, each in table.applied(clauses, site).items())

    simplest = table.simplest()
    assert set(table.applied(simplest, site).values()) == set(simplest)
    assert len(simplest) <= 3
    assert gained(simplest) >= gained(table.fitted()) - 0.005 * (len(table.fitted()) - len(simplest)) - 1e-9
