# SPDX-License-Identifier: GPL-2.0
"""Extended attributes and ACLs, whose reply buffers the NFS client sizes in unusual ways."""

import struct
from random import randbytes

import pytest

from harness.worker import Worker

pytestmark = pytest.mark.debug


@pytest.fixture(params=[1024, None], ids=["inline-1024", "inline-default"])
def configured(pair, request):
    pair.configure()
    if request.param:
        pair.client.sysctl("rdma_max_inline_read", request.param)
        pair.client.sysctl("rdma_max_inline_write", request.param)
    return pair


def make_files(pair, attributes):
    """The client caches attributes, so each question is put to a file of its own."""
    dump = "".join(
        f"# file: {index}\n" + "".join(f"{k}=0x{v.hex()}\n" for k, v in values.items()) + "\n"
        for index, values in enumerate(attributes)
    )
    pair.server.write("/run/attributes", dump)
    names = " ".join(map(str, range(len(attributes))))
    pair.server.run(f"cd /export; touch {names}; setfattr --restore=/run/attributes")


def buffers(length):
    return [0, 1, length - 1, length, 65536]


def expected(value, size):
    if size == 0:
        return len(value)
    return "ERANGE" if size < len(value) else f"x{value.hex()}"


def posix_acl(users):
    nobody = 0xFFFFFFFF
    named = [(2, 4, 1000 + user) for user in range(users)]
    entries = [(1, 6, nobody), *named, (4, 4, nobody), (16, 4, nobody), (32, 4, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def check_xattrs(pair, mount, worker):
    values = [(randbytes(n), size) for n in (3, 1001, 4097, 60001) for size in buffers(n)]
    lists = [[f"user.{i:0>95}" for i in range(count)] for count in (1, 11, 300)]
    listings = [(names, size) for names in lists for size in buffers(101 * len(names))]
    attributes = [{"user.a": value} for value, _ in values]
    make_files(pair, attributes + [dict.fromkeys(names, b"v") for names, _ in listings])

    for index, (value, size) in enumerate(values):
        result = worker.do("getxattr", f"{mount}/{index}", size, 0, "user.a")
        assert result == expected(value, size)
    for index, (names, size) in enumerate(listings, len(values)):
        # The client adds names of its own, such as system.nfs4_acl, so allow for those.
        result = worker.do("listxattr", f"{mount}/{index}", size)
        if size == 0:
            assert result >= 101 * len(names)
        elif size < 101 * len(names) or (size < 65536 and result == "ERANGE"):
            assert result == "ERANGE"
        else:
            listed = bytes.fromhex(result[1:]).decode().split("\0")
            assert sorted(name for name in listed if name.startswith("user.")) == names


def test_extended_attributes_with_tiny_and_large_buffers(configured):
    mount = configured.mount("4.2")
    check_xattrs(configured, mount, Worker(configured.client))
    large = randbytes(30001)
    configured.client.run(f"setfattr -n user.b -v 0x{large.hex()} {mount}/0")
    assert configured.server.run("getfattr --only-values -n user.b /export/0").output == large
    assert mount.xprt().connects == 1
    assert mount.xprt().reply_chunks > 0


@pytest.mark.parametrize(
    ("version", "name"), [("3", "system.posix_acl_access"), ("4.2", "system.nfs4_acl")]
)
@pytest.mark.sampled(3)
def test_acls_with_tiny_and_large_buffers(configured, version, name):
    pair, worker = configured, Worker(configured.client)
    counts = [users for users in (1, 90, 300) for _ in range(5)]
    make_files(pair, [{"system.posix_acl_access": posix_acl(users)} for users in counts])
    over_tcp = pair.mount(version, "proto=tcp", path="/mnt/tcp")
    values = [
        bytes.fromhex(worker.do("getxattr", f"{over_tcp}/{index}", 65536, 0, name)[1:])
        for index in range(len(counts))
    ]
    over_tcp.unmount()

    mount = pair.mount(version)
    for index, value in enumerate(values):
        size = buffers(len(value))[index % 5]
        assert worker.do("getxattr", f"{mount}/{index}", size, 0, name) == expected(value, size)
    pair.client.run(f"setfattr -n {name} -v 0x{values[-1].hex()} {mount}/0")
    stored = pair.server.run("getfattr --only-values -n system.posix_acl_access /export/0")
    assert stored.output == posix_acl(counts[-1])
    assert mount.xprt().connects == 1
    assert mount.xprt().reply_chunks > 0


@pytest.mark.parametrize("server", ["rust", pytest.param("c", marks=pytest.mark.stock_only)])
def test_replies_longer_than_their_buffers_end_as_on_tcp(pair, server):
    """The last ACL is longer than any attribute, and than the room that is offered at first."""
    worker = Worker(pair.configure(server=server).client)
    questions = [("user.a", randbytes(length), 128) for length in (5000, 20000, 65536)]
    questions += [
        ("system.posix_acl_access", posix_acl(users), size)
        for users in (1000, 4000)
        for size in (128, 0, 65536)
    ]
    make_files(pair, [{name: value} for name, value, _ in questions])

    def answers(options):
        mount = pair.mount("4.2", options)
        found = [
            worker.do(
                "getxattr", f"{mount}/{i}", size, 0, name.replace("posix_acl_access", "nfs4_acl")
            )
            for i, (name, _, size) in enumerate(questions)
        ]
        chunks = sum(xprt.reply_chunks for xprt in mount.xprts())
        mount.unmount()
        return found, chunks

    (over_tcp, _), (over_rdma, chunks) = answers("proto=tcp"), answers("")
    assert over_tcp[:4] == ["ERANGE"] * 4
    assert over_rdma == over_tcp
    assert chunks >= len(questions)
