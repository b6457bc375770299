from liger_perf_runners.terminal.screen import Terminal
from liger_perf_workflows.revision import Change, by_number


def test_changes_are_listed_with_no_advice_to_comment(capsys):
    Terminal(quiet_stdout=False).show(by_number([Change(key=each, words=each) for each in ("tiles", "hints")]))
    shown = capsys.readouterr().out
    assert ("2 hints" in shown, "comment" in shown) == (True, False)
