"""The manual's commands that need a GPU."""

import pytest

from tests.test_manual import check, pages_with

pytestmark = pytest.mark.gpu


@pages_with("gpu")
def test_commands_on_a_gpu(page, tmp_path):
    check(page, ["gpu"], tmp_path)
