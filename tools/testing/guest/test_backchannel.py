# SPDX-License-Identifier: GPL-2.0
"""NFSv4.1 callbacks, which travel on the client's own connection."""

import pytest


def recall(pair, mount, recalls, name):
    pair.server.write(f"/export/{name}", "old\n")
    pair.server.nfsd.wait_for_backchannel()
    holder = pair.client.start(f"exec 3<{mount}/{name}; echo open; read -r _; cat {mount}/{name}")
    holder.expect("open")
    assert "type: deleg" in pair.server.nfsd.client_state("states")
    returned = mount.operation("DELEGRETURN").calls

    # The server's own open waits until the delegation is back.
    pair.server.run(f"echo new >>/export/{name}", timeout=40)
    recalls.expect(r"nfs4_cb_recall: error=0 ")
    pair.client.wait_until(lambda: mount.operation("DELEGRETURN").calls > returned, "DELEGRETURN")
    holder.send("\n")
    assert holder.wait().stdout == "open\nold\nnew\n"


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("client", "server", "provider", "version"),
    [
        pytest.param("rust", "rust", "rxe", "4.1", marks=pytest.mark.debug),
        ("rust", "rust", "siw", "4.2"),
        ("rust", "c", "rxe", "4.2"),
        ("c", "rust", "rxe", "4.2"),
    ],
)
def test_delegation_is_recalled_before_and_after_a_reconnect(
    pair, client, server, provider, version
):
    mount = pair.configure(client, server, provider).mount(version)
    recalls = pair.client.trace("nfs4/nfs4_cb_recall")
    recall(pair, mount, recalls, "first")
    assert mount.xprt().connects == 1

    mount.reconnect()

    def rebound():
        pair.client.run(f"stat -f {mount}")
        return mount.operation("BIND_CONN_TO_SESSION").calls

    pair.client.wait_until(rebound, "the backchannel to be bound again")
    recall(pair, mount, recalls, "second")
    assert mount.xprt().connects == 2
    assert mount.operation("CREATE_SESSION").calls == 1
