"""Reading the released log from a running cluster. group/feed.py is the other side."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from paxos.archive.backlog import Instant, Page
from paxos.archive.objects import Foreign, Head
from paxos.client.blocking import Client
from paxos.errors import PaxosError, Unavailable

NEW_URL = "give it a URL of its own"


class Follower:
    def __init__(self, db: Client, nodes: Sequence[Client], cluster_id: str, head: Head) -> None:
        """`db` fails over between the nodes. Each of `nodes` is a client of just one."""
        self._db, self._nodes, self._cluster_id = db, list(nodes), cluster_id
        self._slot, self._lineage = head.slot, head.lineage
        self.level = False  # The node that answered last had no more.

    def next_page(self) -> Page:
        first, asked_at, date = self._slot + 1, time.monotonic(), time.time()
        answer = self._ask(self._db)
        applied = answer["applied"]
        if applied >= first and not answer["values"]:
            answer = self._ask_each() or answer
        values, lineage = answer["values"], answer["after"]
        last = self._slot + len(values)
        if not values and applied >= first:
            values, last, lineage = None, applied, None
        self._slot, self._lineage, self.level = last, lineage, last == answer["applied"]
        # By the earlier of two clocks, since one that is fast would vouch for writes yet to come.
        asked = Instant(asked_at, min(date, answer["date"] - (time.monotonic() - asked_at)))
        return Page(
            first, last, values, lineage, asked if self.level and answer["current"] else None
        )

    def require_same_history(self) -> None:
        """Raises Unavailable unless the cluster's log goes on from the archive's."""
        try:
            self._ask(self._db)
        except Foreign as error:
            raise Unavailable(str(error)) from error

    def _ask_each(self) -> dict[str, Any] | None:
        """One node has dropped the slots, but another may have them still."""
        for node in self._nodes:
            with contextlib.suppress(PaxosError):
                if (answer := self._ask(node))["values"]:
                    self._nodes.remove(node)  # Or each page would first wait for one that is down.
                    self._nodes.insert(0, node)
                    return answer
        return None

    def _ask(self, db: Client) -> dict[str, Any]:
        answer: dict[str, Any] = db.admin("follow", [self._slot + 1])
        if answer["cluster_id"] != self._cluster_id:
            raise Foreign(
                f"the nodes now answer for cluster {answer['cluster_id']}, and the archive is "
                f"of {self._cluster_id}; a restored cluster is a new one, so {NEW_URL}"
            )
        if answer["applied"] < self._slot:
            raise Unavailable(
                f"the cluster is at slot {answer['applied']}, behind the archive's {self._slot}; "
                f"if its folders were put back from copies, {NEW_URL}"
            )
        if len({answer["before"], self._lineage} - {None}) > 1:
            raise Foreign(
                f"the cluster's log differs from the archive's by slot {self._slot}, as when "
                f"its folders are put back from copies; {NEW_URL}"
            )
        return answer
