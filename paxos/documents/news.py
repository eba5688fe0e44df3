"""What a batch has changed, for the queries that wait. None of it is part of the state."""

from typing import Any

from attrs import Factory, define

Labels = dict[str, str] | None  # None if there is no document.

# The channels on which a query can wait. A selector is a channel too.
DOCUMENTS = "documents"
HOLDERS = "holders"  # by the lock's name
TURNS = "turns"  # by the token
FREED = "freed"  # by the key that may now be claimed
LOGS = "logs"
SWEPT = "swept"


@define
class News:
    keys: list[bytes] = Factory(list)  # of the documents written
    labelled: dict[int, tuple[Labels, Labels]] = Factory(dict)  # old and new, by place in `keys`
    ranges: list[tuple[bytes, bytes]] = Factory(list)  # deleted as a whole
    others: dict[Any, list[bytes]] = Factory(dict)  # by channel
    after: int = 0  # The revision before the batch.

    def tell(self, channel: str, key: bytes) -> None:
        self.others.setdefault(channel, []).append(key)

    def clear(self, revision: int) -> None:
        self.keys, self.labelled, self.ranges, self.others = [], {}, [], {}
        self.after = revision
