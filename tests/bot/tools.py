"""Programs that some tests need and pip can't install. Without one they are skipped, except in CI."""

import os

import pytest


def may_go_without(found):
    return not found and not os.environ.get("CI")


def require(found, name):
    if may_go_without(found):
        pytest.skip(f"needs {name}", allow_module_level=True)
    assert found, f"These tests need {name}."
    return found
