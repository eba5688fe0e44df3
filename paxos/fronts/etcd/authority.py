"""Lets in the Go clients of etcd 3.5.0 and before, whose `:authority` is not a host.

They send such things as `#initially=[http://10.0.0.1:2379]`, and libnghttp2 cannot be told to take
that. So on their connections the field is renamed `user-agent`, and a `host` is added. The two
names are equally long, which keeps the two ends' tables of headers (RFC 7541) in step.
"""

from paxos.fronts.etcd.http2 import PREFACE, takes_request

_FRAME_HEAD_BYTES = 9
_MAX_FRAME_BYTES = 16_384  # HTTP/2's default, which we keep
_HEADERS = 1
_END_STREAM, _END_HEADERS = 0x1, 0x4
# How a field begins if it has a new value for a name in the static table.
_AUTHORITY, _USER_AGENT = 0x40 | 1, 0x40 | 58
_HOST = b"\x0f\x17\x04etcd"  # name 38, and not for the table


class Mender:
    """Sees a connection's bytes until its first request shows that they need no mending.

    The first that it is given must hold the whole preface.
    """

    def __init__(self) -> None:
        self.done = False
        self._needed = False
        self._unread = b""
        self._start = len(PREFACE)  # of the next frame in those

    def mend(self, data: bytes) -> bytes:
        data, at = self._unread + data, self._start
        parts = [data[:at]]
        while not self.done and len(data) >= (body := at + _FRAME_HEAD_BYTES):
            size = int.from_bytes(data[at : at + 3])
            if size > _MAX_FRAME_BYTES:
                self.done = True  # The session will refuse it.
            elif len(data) < body + size:
                break
            else:
                frame, at = data[at : body + size], body + size
                parts.append(self._request(frame) if frame[3] == _HEADERS else frame)
        self._unread, self._start = data[at:], 0
        return b"".join([*parts, self._unread] if self.done else parts)

    def _request(self, frame: bytes) -> bytes:
        is_plain = frame[4] | _END_STREAM == _END_STREAM | _END_HEADERS
        self._needed = is_plain and (self._needed or not takes_request(frame))
        if not self._needed:
            self.done = True
            return frame
        block = bytearray(frame[_FRAME_HEAD_BYTES:])
        if (at := _find_authority(block)) is not None:
            block[at] = _USER_AGENT
        block += _HOST
        return len(block).to_bytes(3) + frame[3:_FRAME_HEAD_BYTES] + block


def _find_authority(block: bytearray) -> int | None:
    """None if it is taken from the table, where it has its new name already."""
    at = 0
    try:
        while (first := block[at]) != _AUTHORITY:
            if first & 0x80:  # a whole field from the table
                _, at = _integer(block, at, 7)
            elif first & 0xE0 == 0x20:  # a new size for the table
                _, at = _integer(block, at, 5)
            else:
                name, at = _integer(block, at, 6 if first & 0x40 else 4)
                for _ in range(1 if name else 2):
                    size, at = _integer(block, at, 7)
                    at += size
    except IndexError:
        return None
    return at


def _integer(block: bytearray, at: int, bits: int) -> tuple[int, int]:
    """Its value and its end. No sound one has more than three further bytes."""
    value = block[at] & (most := (1 << bits) - 1)
    for shift in (0, 7, 14) if value == most else ():
        at += 1
        value += (block[at] & 0x7F) << shift
        if block[at] < 0x80:
            break
    return value, at + 1
