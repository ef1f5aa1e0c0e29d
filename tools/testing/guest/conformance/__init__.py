# SPDX-License-Identifier: GPL-2.0
"""The module against the scripted peer. docs/conformance.md maps requirements to these tests."""
