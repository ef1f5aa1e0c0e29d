# SPDX-License-Identifier: GPL-2.0
"""Faults under verified I/O, for the recovery tests, `make soak` and `make bench-recovery`."""
