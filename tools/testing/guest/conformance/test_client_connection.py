# SPDX-License-Identifier: GPL-2.0
"""The client's thresholds, credits and Read depth.

The peer checks of every call that it is within the threshold, and has room for its reply.
"""

import pytest

from harness.worker import pattern
from peer import nfs3
from peer.wire import MAGIC, Properties

from .scripts import TARGET, assert_no_call, held_read, is_read, provoke_until_logged, reconnect

LARGE = Properties(4096, 4096)


def goes_inline(server, worker, path, length):
    """Whether a write of that length, and a read of it, go without chunks."""
    server.hold(lambda request: request.is_nfs3(nfs3.READ, nfs3.WRITE))
    forms = []
    for verb in ("write", "read"):
        worker.begin(verb, path, 0, length)
        request = server.held()
        request.answer()
        assert worker.result() == length
        forms.append(not request.message.segments())
    server.resume()
    return forms


@pytest.mark.parametrize(
    "private_data",
    [b"", b"\xf6\xab\x0e\x19" + LARGE.encode()[4:], LARGE.encode(version=2)],
    ids=["none", "bad-magic", "bad-version"],
)
def test_without_valid_private_data_thresholds_are_1024(server, worker, path, private_data):
    reconnect(server, worker, path, private_data)
    assert goes_inline(server, worker, path, 500) == [True, True]
    assert goes_inline(server, worker, path, 1000) == [False, False]


def test_private_data_may_be_at_an_offset_and_have_reserved_bits(server, worker, path):
    reconnect(server, worker, path, b"\xf6\xab\x0e" + LARGE.encode(reserved=0x7F))
    assert goes_inline(server, worker, path, 3000) == [True, True]


def test_client_sends_well_formed_private_data(server, path):
    assert server.connections[-1].link.private_data[:5] == MAGIC + b"\x01"
    assert server.connections[-1].link.private_data[5] in (0, 1)


def test_each_reconnect_brings_new_thresholds(server, worker, path):
    for send, receive in [(1024, 4096), (4096, 1024), (1024, 1024), (262144, 262144)]:
        reconnect(server, worker, path, Properties(send, receive))
        assert goes_inline(server, worker, path, 3000) == [receive > 3000, send > 3000]
    assert goes_inline(server, worker, path, 8192) == [False, False]


@pytest.mark.parametrize("verb", ["read", "write"])
def test_retransmitted_call_obeys_the_new_threshold(server, worker, path, verb):
    server.hold(lambda request: request.is_nfs3(nfs3.READ, nfs3.WRITE))
    worker.begin(verb, path, 0, 3000)
    assert not server.held().message.segments()
    server.change(private_data=b"")
    again = server.held()
    assert again.message.segments()
    again.answer()
    assert worker.result() == 3000


def take(server, count):
    """Exactly that many calls must come."""
    requests = [server.held() for _ in range(count)]
    assert_no_call(server)
    return requests


def fill_the_grant(server, worker, path, grant, allowed):
    server.credits = grant
    assert worker.do("read", path, 0, 4) == 4
    server.hold(is_read)
    worker.begin("read", path, 0, 65536)
    return take(server, allowed)


def see_one_answer_free_one_credit(server, worker, requests):
    """Then lets the read finish."""
    requests.pop().answer()
    requests += take(server, 1)
    server.resume()
    for request in requests:
        request.answer()
    assert worker.result() == 65536


@pytest.mark.parametrize(("grant", "allowed"), [(0, 1), (1, 1), (3, 3)])
def test_calls_in_flight_stay_within_the_grant(server, worker, path, grant, allowed):
    requests = fill_the_grant(server, worker, path, grant, allowed)
    see_one_answer_free_one_credit(server, worker, requests)


def test_shrinking_grant_holds_new_calls_back(server, worker, path):
    requests = fill_the_grant(server, worker, path, 5, 5)
    server.credits = 2
    for _ in range(3):
        requests.pop().answer()
    assert_no_call(server)
    see_one_answer_free_one_credit(server, worker, requests)


def test_huge_grant_is_capped_by_the_request(stage, server, worker):
    length = 140 * 8192
    path = f"{stage.mount}/{stage.named_file(pattern(length))}"
    server.credits = 0xFFFFFFFF
    reconnect(server, worker, path, LARGE, receives=160)
    first = held_read(server, worker, path, length)
    assert first.message.credits < 140
    requests = [first]
    with pytest.raises(TimeoutError):
        while True:
            requests.append(server.held(timeout=1 if len(requests) > 32 else 60))
    assert len(requests) <= max(request.message.credits for request in requests)
    # All replies at once: the client must have a Receive for each.
    replies = [request.prepare() for request in requests]
    server.resume()
    for reply in replies:
        first.send(reply)
    assert worker.result() == length
    assert not first.link.ended.is_set()


def test_new_connection_has_one_credit(server, worker, path):
    server.hold(is_read)
    worker.begin("read", path, 0, 65536)
    take(server, 8)
    server.disconnect()
    take(server, 1)[0].answer()
    for request in take(server, 7):
        request.answer()
    assert worker.result() == 65536


@pytest.mark.parametrize("depth", [1, 4])
def test_small_read_depth_works(stage, server, worker, path, depth):
    reconnect(server, worker, path, LARGE, reads_issued=depth)
    link, name = server.connections[-1].link, stage.named_file()
    assert worker.do("write", f"{stage.mount}/{name}", 0, 200_000) == 200_000
    assert stage.contents(stage.handle(name)) == pattern(200_000)
    assert not link.ended.is_set()


def overflow_readlinks(server):
    """Answers each READLINK with more than any Receive holds. Returns the list of them."""
    answered = []

    def script(request):
        if request.is_nfs3(nfs3.READLINK):
            answered.append(request)
            request.link.send(request.prepare().encode().ljust(70_000, b"\0"))
        else:
            request.answer()

    server.script = script
    return answered


@pytest.mark.slow
def test_oversized_send_on_a_hard_mount_is_retried_and_killable(stage, server, worker, path):
    answered, doomed = overflow_readlinks(server), stage.worker()
    doomed.begin("readlink", f"{stage.mount}/{stage.named_link(TARGET.encode())}")
    stage.client.wait_until(lambda: len(answered) >= 6, "six attempts")
    assert len({request.connection for request in answered}) == len(answered)
    if stage.ours:
        assert answered[5].connection.began - answered[4].connection.began > 0.1, "no back-off"
    provoke_until_logged(stage, r"rpcrdma: .*(inline size|larger than)", lambda: None)
    assert doomed.job.running and not doomed.job.output
    doomed.kill()
    assert worker.do("read", path, 0, 8192) == 8192


def test_oversized_send_on_a_soft_mount_fails_the_call(stage, server, worker):
    mount = stage.mount_peer("3", "soft,timeo=10,retrans=1,nosharecache", "/mnt/soft")
    stage.cleanup.callback(mount.unmount)
    link = f"{mount}/{stage.named_link(TARGET.encode())}"
    answered = overflow_readlinks(server)
    assert worker.do("readlink", link) in ("EIO", "ETIMEDOUT")
    assert answered
    server.resume()
    stage.client.wait_until(lambda: worker.do("readlink", link) == TARGET, "the mount to recover")
