# SPDX-License-Identifier: GPL-2.0
"""How the harness proves that the module carried some bytes."""

import pytest

from harness.exact import growth

pytestmark = pytest.mark.quick


def lines(counts):
    return [{"id": number, "bytes_sent": count} for number, count in counts.items()]


def test_connection_that_ends_takes_nothing_away():
    before, after = lines({1: 50_000, 2: 100}), lines({2: 130, 3: 7})
    assert growth(before, after, "bytes_sent") == 37


def test_earlier_bytes_prove_nothing():
    assert growth(lines({1: 50_000}), lines({1: 50_000}), "bytes_sent") == 0
