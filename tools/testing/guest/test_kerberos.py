# SPDX-License-Identifier: GPL-2.0
"""krb5, krb5i and krb5p against an MIT KDC."""

import pytest

from harness.worker import Worker, pattern
from peer import nfs3, rpc
from peer.lab import PEER_PORT, Stage
from peer.realm import Realm
from peer.wire import NOMSG
from peer.xdr import opaque, words

FLAVOURS = {"krb5": 390003, "krb5i": 390004, "krb5p": 390005}
SIZES = [1, 901, 4096, 4901, 70_001]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Realm(tmp_path_factory.mktemp("realm"))


@pytest.fixture
def realm(keys):
    yield keys
    print(*keys.daemons, sep="\n")


def mount_with(pair, flavour, version, options=""):
    mount = pair.mount(version, f"sec={flavour},{options}".rstrip(","))
    assert f"pseudoflavor={FLAVOURS[flavour]}" in mount.stats()
    return mount


def check_sizes(pair, worker, path, name):
    end = 0
    for size in SIZES:
        assert worker.do("write", path, end, size) == size
        assert worker.do("read", path, end, size) == size
        end += size
    assert pair.server.read_bytes(f"/export/{name}") == pattern(end)


@pytest.mark.parametrize(
    ("client", "server"),
    [("rust", "rust"), ("rust", "c"), ("c", "rust")],
)
@pytest.mark.sampled(3)
def test_bytes_are_exact_under_each_flavour(pair, realm, client, server):
    realm.serve(pair.configure(client, server))
    worker = Worker(pair.client)
    # Between them, the three pairings put each flavour on each version.
    versions = ["3", "4.1", "4.2"] * 2
    for flavour, version in zip(
        FLAVOURS, versions[(client == "c") + 2 * (server == "c") :], strict=False
    ):
        pair.server.run(f"install -m 666 /dev/null /export/{flavour}")
        mount = mount_with(pair, flavour, version)
        check_sizes(pair, worker, f"{mount}/{flavour}", flavour)
        counts = mount.xprt()
        assert counts.connects == 1
        if flavour == "krb5":
            assert counts.write_chunks > 0
        else:
            assert (counts.write_chunks, counts.nomsg_calls > 0) == (0, True)
        mount.unmount()


def test_calls_in_flight_survive_a_reconnect(pair, realm):
    """Each is encoded again, and under krb5p into new pages."""
    realm.serve(pair.configure())
    writer, reader = Worker(pair.client), Worker(pair.client)
    for flavour in FLAVOURS:
        pair.server.write("/export/source", pattern(100_001))
        pair.server.run(f"install -m 666 /dev/null /export/{flavour}")
        mount = mount_with(pair, flavour, "3", "nocto,actimeo=3600,rsize=32768,wsize=32768")
        assert writer.do("write", f"{mount}/{flavour}", 0, 1) == 1
        assert reader.do("read", f"{mount}/source", 0, 1) == 1
        before = mount.xprt()
        with pair.server.nfsd.stalled():
            writer.begin("write", f"{mount}/{flavour}", 0, 100_001)
            reader.begin("read", f"{mount}/source", 0, 100_001)
            pair.client.wait_until(lambda: mount.xprt().since(before).sends >= 8, "the calls")  # noqa: B023
            mount.disconnect()
        assert (writer.result(), reader.result()) == (100_001, 100_001)
        assert pair.server.read_bytes(f"/export/{flavour}") == pattern(100_001)
        assert mount.xprt().connects > before.connects
        assert mount.operation("WRITE").transmissions > mount.operation("WRITE").calls
        mount.unmount()


@pytest.fixture
def stage(pair):
    stage = Stage(pair.configure())
    yield stage
    pair.client.unmount_all()
    stage.end_test()


def test_protected_messages_are_never_reduced(pair, stage, realm):
    """The peer stands between the kernel's client and server.

    It refuses a reduced call from the client, and passes each on to the server in a Position Zero
    Read chunk, with a Reply chunk. Both kernels verify the checksums.
    """
    realm.serve(pair)
    worker, forms = stage.worker(), set()
    onward = stage.connect()

    def pass_on(stream):
        message = onward.long(stream, [7])
        message.reply = onward.offer(4097, 80_000)
        answer = onward.exchange(message)
        onward.release()
        assert answer.error is None
        return answer.stream

    def note(request):
        if request.is_nfs3(nfs3.READ, nfs3.WRITE):
            forms.add((request.message.procedure == NOMSG, bool(request.message.reply)))
        request.answer()

    # rpc.gssd makes its contexts over TCP, on the port of the mount.
    pair.server.write("/proc/fs/nfsd/portlist", f"tcp {PEER_PORT}\n")
    relay = stage.listen(PEER_PORT, pass_on)
    relay.script = note
    for flavour in ("krb5i", "krb5p"):
        pair.server.run(f"install -m 666 /dev/null /export/{flavour}")
        mount = mount_with(
            pair, flavour, "3", f"proto=rdma,port={PEER_PORT},soft,timeo=300,retrans=0"
        )
        check_sizes(pair, worker, f"{mount}/{flavour}", flavour)
        assert {(True, False), (False, True)} <= forms
        forms.clear()
        mount.unmount()


GSSPROXY = """exec python3 -u -c '
import socket
listener = socket.create_server("/var/run/gssproxy.sock", family=socket.AF_UNIX)
open("/proc/net/rpc/use-gss-proxy", "wb", buffering=0).write(b"1")
print("ready")
print("token", b"x" * 8192 in listener.accept()[0].recv(9000, socket.MSG_WAITALL))'"""


@pytest.mark.slow
def test_token_may_go_on_after_a_read_chunk(pair):
    """`gss_read_proxy_verf` looks for the tail in the pages. A boot chooses gssproxy only once."""
    pair.power_off()
    pair.boot()
    peer, proxy = Stage(pair.configure()).connect(), pair.server.start(GSSPROXY)
    proxy.expect("ready")
    init, chunk = words(rpc.RPCSEC_GSS) + opaque(words(1, 1, 0, 1, 0)), b"x" * 8192
    token = opaque(opaque(chunk) + bytes(2000))
    peer.send(peer.chunked(rpc.call(rpc.NFS, 3, 0, token, init), chunk))
    proxy.expect("token True")
    pair.check_consoles()
    pair.power_off()
