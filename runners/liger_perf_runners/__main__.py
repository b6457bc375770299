from liger_perf_runners.cli import app

app(prog_name="liger-perf")
