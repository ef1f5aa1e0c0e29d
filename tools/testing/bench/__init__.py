# SPDX-License-Identifier: GPL-2.0
"""What an NFS operation costs with our module, beside the C module in the same run."""
