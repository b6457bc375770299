"""The samples and edits to which each rule must apply, and those to which it must not."""

from tests.workflows.proposers.rewrites.checkouts import sample

# Over every threshold of the rules' own settings, and no multiple of a tile.
WIDE = 17000
IN_PLACE = ("out = torch.zeros_like(g)", "out = g")
TAKING_TURNS = ("range(me * share, min((me + 1) * share, count))", "range(me, count, tl.num_programs(0))")
MOVING_POINTER = (
    *("    for line in", "    if length > 1:\n        g_ptr += me * share * length\n    for line in"),
    *("g_ptr + line * length + lanes, mask=inside, other=0.0)", "g_ptr + lanes, inside, 0.0)\n        g_ptr += length"),
)
TWO_SUMS = ("result = 0.5 * scaled", "result = 0.5 * scaled - tl.sum(x) / length")
ROW_SUM = ("damp(value) + tl.exp(1 - value)", "value - tl.sum(value, axis=0) / length")
OTHER_BACKEND = ("measure(x, skip)\n        ctx", 'measure(x, skip, "torch")\n        ctx')
MODULE_CONSTANTS = ("def run", "WARPS, WIDEST = 4, 32768\n\n\ndef run", "LANES=lanes", "LANES=WIDEST, num_warps=WARPS")
BY_A_PARAMETER = (TAKING_TURNS[0], "range(me, count, share)", "triton.cdiv(count, programs)", "programs")
ADDS_TO_OUT = (
    "        # The weight's",
    "        result += tl.load(out_ptr + line * pitch + lanes, inside)\n        # The weight's",
)
SCALED_IN_BACKWARD = (
    "        return scaled(slope, upstream), None",
    "        if torch.equal(upstream, torch.tensor(1.0)):\n            return slope, None\n"
    "        return slope * upstream, None",
)
FP32_PARTIALS = ("torch.empty(programs, length)", "torch.empty(programs, length, dtype=torch.float32)")
BY_A_HELPER = ("programs = 3", "programs = num_sms()", "def run", "def num_sms():\n    return 3\n\n\ndef run")
ON_ITS_DEVICE = ("    project[grid](", "    with torch.device(g.device):\n      project[grid](")
TWO_TOTALS = (
    *("total_ptr, length", "total_ptr, squares_ptr, length", "y, total, width", "y, total, squares, width"),
    *(".to(narrow))\n", ".to(narrow))\n        tl.atomic_add(squares_ptr + first % 2, tl.sum(x * x))\n"),
    *(
        "torch.zeros(1, dtype=gains.dtype)\n",
        "torch.zeros(3, dtype=gains.dtype)\n    squares = torch.zeros(3, dtype=x.dtype)\n",
    ),
    *("[y, total]", "[y, total, squares]", "forward(", "backward("),
)
THIRD_TOTAL = (
    *("squares_ptr, length", "squares_ptr, cubes_ptr, length", "squares, width", "squares, cubes, width"),
    *("x * x))\n", "x * x))\n        tl.atomic_add(cubes_ptr + 1, tl.sum(x * x * x))\n"),
    *("    narrow =", "    cubes = torch.zeros(3, dtype=x.dtype)\n    narrow =", "squares]", "squares, cubes]"),
)
CONSTANT_WIDTH = ("length, parts,", "length: tl.constexpr, parts,")
BY_KEYWORD = "squares_ptr=squares, length=width, parts=len(gains)"
GUARDED = ("    _amplify[", "    with torch.device(x.device):\n        _amplify[")
ZEROED = ("torch.empty_like(x)", "torch.zeros_like(x)")
GRID_LAST = ("    distance[(rows,)]", "    grid = (rows,)\n    distance[grid]")
IN_ITS_FORMAT = ("zeros((rows, width), dtype=torch.float32", "zeros_like(x, dtype=torch.float, memory_format=None")
COUNTED_TILES = ("range(0, length, STEP)", "range(tl.cdiv(length, STEP))", "lanes = first +", "lanes = first * STEP +")
FLATTENED = ("rows, width = x.shape", "width = x.size(-1)\n    x = x.view(-1, width)\n    rows = x.shape[0]")
COUNTED_ROWS = (
    *("for line in range(me * share, min((me + 1) * share, count))", "for turn in range(share)"),
    *("        g = tl.load", "        line = me * share + turn\n        g = tl.load", "programs = 3", "programs = 1"),
)
PACKED_TERMS = ("terms += line * terms_pitch", "terms += line * length", "terms.stride(0)", "0")
SUMMED_ROW = ("torch.empty_like(x)", "torch.empty(rows, width, dtype=torch.float32)", "[x, y]", "[x, y.sum()]")
OWN_PITCH = (
    *("pitch, length", "pitch, apart, length", "x.stride(0)", "x.stride(0), y.stride(0)"),
    *("dst + line * pitch", "dst + line * apart"),
)
HELPERS = "src/liger_kernel/ops/helpers.py"


def with_imported_helper(body):
    """The activation's helper calls one of another module, which calls another."""
    uses = ("\n\n@triton.jit\ndef damp", "from liger_kernel.ops.helpers import twice\n\n\n@triton.jit\ndef damp")
    bodies = {"once": body, "twice": "2 * once(x)"}
    helpers = "".join(f"\n@triton.jit\ndef {name}(x):\n    return {its}\n" for name, its in bodies.items())
    files = sample("activation", *uses, "return value *", "return twice(value) *")
    return files | {HELPERS: f"import triton\nimport triton.language as tl\n{helpers}"}


LEAN = ("summed-buffer", "needless-copy")

APPLIES = [
    (["column-tiles"], sample("activation"), [WIDE, 70]),
    (["column-tiles"], sample("activation", "y = torch.empty_like(x)", "y = x"), [WIDE]),
    (["column-tiles"], sample("activation", "return [x, y]", "return [y, torch.tensor(lanes)]"), [WIDE]),
    (["column-tiles"], sample("activation", *MODULE_CONSTANTS), [WIDE, 70]),
    (["column-tiles"], sample("activation", "LANES=lanes", "LANES=triton.next_power_of_2(width)"), [WIDE]),
    (
        ["column-tiles"],
        sample("activation", "lanes < length", "length > lanes", "damp(value) +", "value.abs() +"),
        [70],
    ),
    (["two-passes"], sample("norm", "tl.sum(scaled * x, axis=0)", "(scaled * x).sum(axis=0)"), [WIDE]),
    (["two-passes"], sample("norm", "min((me + 1) * share, count)", "min(count, (me + 1) * share)"), [WIDE]),
    (["needless-fills", "rows-in-flight"], sample("norm", *BY_A_PARAMETER), [70]),
    (["rows-in-flight"], sample("norm", *ADDS_TO_OUT, "range(me", "range(  # inside a call\n        me"), [70]),
    (["live-ranges"], sample("norm", "running += g", "running = running + g"), [70]),
    (["scale-by-number"], sample("loss", *SCALED_IN_BACKWARD, "torch.equal(factor", "is_one(factor"), [700]),
    (["summed-buffer"], sample("loss", "zeros((rows, width),", "zeros(rows, width,"), [700]),
    (["summed-buffer"], sample("loss", "zeros((rows, width),", "zeros_like(x,"), [700]),
    (["summed-buffer"], sample("loss", "torch.zeros((rows, width),", "x.new_zeros(rows, width,"), [700]),
    (["summed-buffer"], sample("loss", *PACKED_TERMS), [700]),
    (["summed-buffer"], sample("loss", "tl.store(terms + lanes", "at = terms + lanes\n        tl.store(at"), [700]),
    (["summed-buffer"], sample("activation", *SUMMED_ROW, "dst + line * pitch", "dst + line * length"), [70]),
    (
        ["summed-buffer"],
        sample("activation", *SUMMED_ROW, *OWN_PITCH),
        [70],
    ),
    (["two-passes"], sample("activation", *ROW_SUM), [WIDE]),
    (["two-passes"], sample("norm"), [WIDE, 70]),
    (["two-passes"], sample("norm", *IN_PLACE, *TAKING_TURNS, *TWO_SUMS), [WIDE]),
    (["live-ranges", "two-passes"], sample("norm", *MOVING_POINTER), [WIDE]),
    (["live-ranges"], sample("norm"), [70]),
    (["live-ranges"], sample("norm", "running += g * x", "term = g * x\n        running += term"), [70]),
    (["live-ranges", "two-passes"], sample("norm"), [WIDE]),
    (["rows-in-flight"], sample("norm", *IN_PLACE), [70]),
    (["scale-by-number"], sample("loss"), [700]),
    (["needless-fills"], sample("norm"), [70]),
    (["needless-fills"], sample("norm", *TAKING_TURNS), [70]),
    (["cache-hints"], sample("norm"), [70]),
    (["native-atomics"], sample("segments"), [12]),
    (["native-atomics"], sample("segments", *CONSTANT_WIDTH), [4, 16, 20]),
    (["native-atomics"], sample("segments", *TWO_TOTALS), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, *THIRD_TOTAL, "zeros(3,", "zeros(rows - 2,"), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "squares, width, len(gains)", BY_KEYWORD), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "randn(4)", "randn(4).double()", ".to(narrow)", ""), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "zeros(3, dtype=x", "zeros(5, dtype=x"), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, *GUARDED), [12]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS), [70, 1]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS, "programs = 3", "programs = 300", *ON_ITS_DEVICE), [20]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS, "partial.sum(0)", "torch.sum(partial, dim=0).to(w.dtype)"), [70]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS, *BY_A_HELPER), [20]),
    (["two-passes", "partial-sums"], sample("norm", *FP32_PARTIALS), [WIDE]),
    (["needless-fills"], sample("spread", *ZEROED, *COUNTED_TILES), [700]),
    *((["summed-buffer"], sample("loss", *edit), [700]) for edit in (GRID_LAST, IN_ITS_FORMAT, COUNTED_TILES)),
    (["needless-fills"], sample("spread", *ZEROED, *FLATTENED), [700]),
    (["needless-fills"], sample("spread", "torch.empty_like(x)", "x.new_zeros(x.size())"), [700]),
    (["needless-fills"], sample("spread", "torch.empty(rows)", "x.new_zeros(rows)"), [700]),
    (["rows-in-flight"], sample("norm", *COUNTED_ROWS), [70]),
    (["column-tiles"], with_imported_helper("tl.abs(x)"), [WIDE]),
    *(([rule], sample(name), [700]) for rule in LEAN for name in ("loss", "dispatched")),
    (LEAN, sample("loss"), [700]),
    (LEAN, sample("dispatched"), [700]),
    (LEAN[::-1], sample("dispatched"), [700]),
    (LEAN, sample("dispatched", *OTHER_BACKEND), [700]),
]

# For each rule: a sample to which it applies, and edits that each take away one precondition.
REFUSES = {
    ("column-tiles", "activation"): {
        "a reduction": ROW_SUM,
        "a scan": ("damp(value) +", "tl.cumsum(value, 0) +"),
        "a reduction in a helper": ("return value *", "return tl.max(value) *"),
        "a neighbour's column": ("src + line * pitch + lanes", "src + line * pitch + (lanes + 1) % length"),
        "the block's size as a number": ("1 - value", "LANES - value"),
        "an unmasked store": (", mask=inside)", ")"),
        "a second grid axis": ("[(rows,)]", "[(rows, 2)]"),
        "an autotuner": ("@triton.jit\ndef bump", "@triton.autotune([], [])\n@triton.jit\ndef bump"),
        "a scalar that each tile would add": ("    # A bell", "    tl.atomic_add(dst, 1.0)\n    # A bell"),
    },
    ("two-passes", "norm"): {
        "a sum of what a sum gave": ("tl.sum(scaled * x, axis=0)", "tl.sum(x * (x - tl.sum(x)), axis=0)"),
        "a maximum": ("tl.sum(scaled", "tl.max(scaled"),
        "a branch on the sum": ("        running +=", "        if tl.sum(g) > 0:\n            running +="),
        "rows that programs share": ("range(me * share,", "range(0,"),
        "a sum outside the row loop too": ("lanes, running,", "lanes, running - tl.sum(weight),"),
    },
    ("live-ranges", "norm"): {
        "an accumulator that needs the sum": ("running += g * x", "running += result"),
        "a term that is loaded late": (
            "running += g * x",
            "term = tl.load(w_ptr + lanes, inside)\n        running += term",
        ),
        "a term that takes an input's name": ("running += g * x", "x = g * g\n        running += x"),
        "an accumulator that the sum needs": ("tl.sum(scaled * x", "tl.sum(running * x"),
        "an input that changes on the way": (
            "        # The weight's",
            "        g = g + result\n        # The weight's",
        ),
    },
    ("rows-in-flight", "norm"): {
        "a read of the previous row's result": ("x_ptr + line * length", "out_ptr + (line - 1) * pitch"),
        **{
            f"a sum into a row that is {how}": (*ADDS_TO_OUT, "out_ptr + line * pitch", f"out_ptr + {row} * pitch")
            for how, row in {"looked up": "tl.load(w_ptr + line)", "shared": "line // 2"}.items()
        },
        "an input that is a view of the output": ("  x,\n", "  out[:-1],\n", "  out,\n", "  out[1:],\n"),
        "an input that is the output": ("  x,\n", "  out,\n", "x_ptr + line *", "x_ptr + (line - 1) *"),
        "a store that every row makes": ("out_ptr + line * pitch + lanes", "out_ptr + lanes"),
    },
    ("needless-fills", "norm"): {
        "a store in a branch": ("        tl.store(out_ptr", "        if line > 0:\n            tl.store(out_ptr"),
        "too few rows for each program": ("triton.cdiv(count, programs)", "count // programs"),
        "fewer columns than the tensor has": ("        length,\n", "        length - 1,\n"),
        "a larger tensor": ("torch.zeros_like(g)", "torch.zeros(count + 1, length)"),
        "a pointer that a branch moves": ("    weight =", "    if me:\n        out_ptr += 1\n    weight ="),
        "another stride": ("out.stride(0)", "0"),
        "an atomic": ("tl.store(out_ptr", "tl.atomic_add(out_ptr"),
        "an early return in the kernel": ("    weight =", "    if me == 1:\n        return\n    weight ="),
        "the same on one line": ("    weight =", "    if me == 1: return\n    weight ="),
        "turns of another length than the grid's": BY_A_PARAMETER[:2],
        "an early return of the zeros": ("    grid =", "    if count < 2:\n        return [out]\n    grid ="),
    },
    ("partial-sums", "fp32 partials"): {
        "a sum along the rows": ("partial.sum(0)", "partial.sum(1)"),
        "a sum that keeps its axis": ("partial.sum(0)", "partial.sum(0, keepdim=True)"),
        "a view that isn't contiguous": ("partial.sum(0)", "partial.T.sum(0)"),
        "a buffer of another dtype": ("length, dtype=torch.float32", "length, dtype=torch.float64"),
        "a row for each row of the input": ("programs = 3", "programs = count"),
        "a great many rows": ("programs = 3", "programs = 65536"),
        "axes behind a star": ("torch.empty(programs, length,", "torch.empty(programs, *w.shape,"),
        "a transpose in place": ("    return [out,", "    partial.t_()\n    return [out,"),
        "another variable of that name": ("partial.sum(0)", "[partial.sum(0) for partial in (g, x)]"),
        "a helper's name that is taken": ("def run", "def sum_partials():\n    pass\n\n\ndef run"),
        "a guard in a variable": ("    project[grid](", "    with guard:\n      project[grid]("),
        "a guard whose tensor is deleted": (*ON_ITS_DEVICE, "    return [out,", "    del g\n    return [out,"),
        "a third axis": ("torch.empty(programs, length,", "torch.empty(programs, 1, length,"),
        "a device that is named differently by then": (
            *ON_ITS_DEVICE,
            "    return [out,",
            "    g = None\n    return [out,",
        ),
    },
    ("cache-hints", "norm"): {
        "hints of the author's": ("w_ptr + lanes, mask=inside", 'w_ptr + lanes, cache_modifier=".ca", mask=inside'),
        "nothing that is read again": ("tl.load(w_ptr + lanes, mask=inside, other=0.0)", "2.0"),
    },
    ("native-atomics", "segments"): {
        "a result that is used": ("        tl.atomic_add(", "        ticket = tl.atomic_add("),
        "a total that is read": ("x * gain", "x * gain + tl.load(total_ptr)"),
        "an ordering of the author's": (".to(narrow))", '.to(narrow), sem="release")'),
    },
    ("summed-buffer", "loss"): {
        "sums along one axis": ("terms.sum()", "terms.sum(0)"),
        "another use": ("terms.sum()", "terms.sum() + terms.max()"),
        "a stride that serves another pointer too": ("src += line * src_pitch", "src += line * terms_pitch"),
        "a width that is taken from it": ("skip, width, STEP", "skip, terms.shape[1], STEP"),
        "rows of another width than the buffer's": (*PACKED_TERMS, "zeros((rows, width)", "zeros((rows, 2 * width)"),
        "a buffer that the kernel reads": ("gap * gap,", "gap * gap + tl.load(terms),"),
        "a buffer that isn't zero in skipped rows": ("torch.zeros((", "torch.ones(("),
    },
    ("summed-buffer", "dispatched"): {
        "a caller that wants every term": ("return terms.sum(), work", "return terms.mean(), work"),
        "a backend with no modes": (', modes=("default",)', ""),
    },
    ("needless-copy", "loss"): {
        "rows that keep the copy's values": ("            tl.store(slope + lanes, 0.0, mask=lanes < length)\n", ""),
        "a copy that takes the original's name": ("work", "x"),
        "a change to the copy": ("    distance[", "    work += 1\n    distance["),
        "a change to the original": ("    distance[", "    x.zero_()\n    distance["),
        "a read of what was written": ("2 * gap, mask=inside)\n", "2 * gap, mask=inside)\n    tl.load(src)\n"),
    },
    ("needless-copy", "dispatched"): {
        "a caller that reads its own copy": ("terms, work = dispatch", "terms, _ = dispatch"),
    },
    ("scale-by-number", "loss"): {
        "no wait for the GPU so far": ("torch.equal(factor, torch.tensor(1.0))", "factor is None"),
        "a use that needs a tensor": ("gradient * factor", "gradient * factor.float()"),
    },
    ("needless-fills", "zeroed"): {
        "rows with gaps between them": ("dst + line * length", "dst + line * STEP"),
        "an unknown number of axes": ("rows, width = x.shape", "rows, width = x.shape[0], x.shape[-1]"),
        "sizes that are swapped": ("rows, width = x.shape", "width, rows = x.shape"),
        "another size of a view": (*FLATTENED, "rows = x.shape[0]", "rows = x.shape[1]"),
    },
}
