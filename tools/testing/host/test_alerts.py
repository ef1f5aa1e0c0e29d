# SPDX-License-Identifier: GPL-2.0
"""The alert rules that ship for Prometheus."""

import re
import subprocess

import pytest

from harness import CHECKOUT

pytestmark = pytest.mark.quick

FOLDER = CHECKOUT / "packaging/prometheus"


@pytest.mark.parametrize("command", ["check rules alerts.yml", "test rules alerts.test.yml"])
def test_promtool_is_content(command):
    subprocess.run(["promtool", *command.split()], cwd=FOLDER, check=True)


def test_each_alert_fires_in_some_test():
    alerts = set(re.findall(r"alert: (\w+)", (FOLDER / "alerts.yml").read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', (FOLDER / "alerts.test.yml").read_text()))
