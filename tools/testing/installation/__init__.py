# SPDX-License-Identifier: GPL-2.0
"""Installs the project as an administrator would, on throwaway copies of the lab's root."""
