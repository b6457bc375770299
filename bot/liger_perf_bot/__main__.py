from liger_perf_bot.cli import app

app(prog_name="liger-perf-bot")
