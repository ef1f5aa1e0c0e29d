# SPDX-License-Identifier: GPL-2.0
"""A scripted RPC-over-RDMA version 1 peer, written from the RFCs alone.

It shares no code with the module, so that one misreading cannot hide in both.
A small C program (agent/) performs the verbs on a machine with an RDMA device.
Everything else runs wherever the script does, at the other end of a byte stream.
"""
