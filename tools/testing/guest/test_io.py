# SPDX-License-Identifier: GPL-2.0
"""Exact bytes for every NFS version, provider and pairing with the C module."""

import pytest

from harness.exact import check_sweep_crosses_threshold, download, round_trip

ON_DEBUG_KERNEL = {"rxe": ("3", "4.2"), "siw": ("4.0", "4.1")}
MATRIX = [
    pytest.param(
        client,
        server,
        provider,
        version,
        marks=[pytest.mark.shares(client, server)]
        + [pytest.mark.debug] * (client == server and version in ON_DEBUG_KERNEL[provider]),
    )
    for client, server in (("rust", "rust"), ("rust", "c"), ("c", "rust"))
    for provider in ("rxe", "siw")
    for version in ("3", "4.0", "4.1", "4.2")
]


@pytest.mark.parametrize(("client", "server", "provider", "version"), MATRIX)
@pytest.mark.sampled(3)
def test_bytes_are_exact(pair, client, server, provider, version):
    pair.once(lambda: pair.configure(client, server, provider))
    mount = pair.mount(version, path=f"/mnt/v{version}")
    threshold = 5120 if pair.client.module == pair.server.module == "rust" else 4096
    try:
        xattrs = " xattrs" if version == "4.2" else ""
        round_trip(pair, mount, f"buffered direct symlinks acls{xattrs}", threshold)
        download(pair, mount, "directory")
        check_sweep_crosses_threshold(pair, mount, threshold)

        xprt = mount.xprt()
        assert (xprt.connects, xprt.bad_xids, xprt.bad_replies) == (1, 0, 0)
        assert xprt.reply_chunks > 0
        assert xprt.nomsg_calls > 0 or version == "3"
        for guest in (guest for guest in pair.guests if guest.module == "rust"):
            line = max(guest.connections(guest.name), key=lambda line: line["receives"])
            assert (line["device"], line["bad_messages"]) == (f"{provider}0", 0)
            assert (line["inline_send"], line["inline_receive"]) == (threshold, threshold)
    finally:
        mount.unmount()


@pytest.mark.parametrize("threshold", [1024, 65536])
@pytest.mark.sampled(2)
def test_extreme_inline_thresholds(pair, threshold):
    pair.configure()
    pair.client.sysctl("rdma_max_inline_read", threshold)
    pair.client.sysctl("rdma_max_inline_write", threshold)
    pair.server.sysctl("svc_rdma/max_req_size", max(threshold, 4096))
    mount = pair.mount()
    check_sweep_crosses_threshold(pair, mount, threshold)
    round_trip(pair, mount, "buffered symlinks acls xattrs", threshold)
    assert mount.xprt().connects == 1


@pytest.mark.only_on("stock")
def test_server_with_4_mib_blocks(pair):
    pair.configure(nfsd=False).server.nfsd.start(block_size=4 << 20)
    assert pair.server.read("/proc/fs/nfsd/max_block_size") == f"{4 << 20}\n"
    assert f"rdma {4 << 20}" in pair.server.read("/proc/sys/sunrpc/transports").splitlines()
    mount = pair.mount()
    round_trip(pair, mount, "direct")
    assert mount.xprt().connects == 1
