"""What the leader has the store do because time has passed, in steps that hold up nobody."""

from paxos.documents.hidden import Hidden
from paxos.documents.history import History
from paxos.documents.moment import Moment
from paxos.documents.sessions import Sessions
from paxos.documents.sweeps import Sweeps
from paxos.documents.versions import Versions
from paxos.storage.state import State

# The cluster's time goes on from the last stamp in the log, so a restart of all nodes loses what
# has passed since. While a key or a session waits to expire, that is at most this.
STAMP_S = 60.0
_CATCH_UP = 2  # times as many keys expire in one step, when they are a second late


class Upkeep:
    def __init__(
        self,
        state: State,
        versions: Versions,
        sessions: Sessions,
        sweeps: Sweeps,
        hidden: Hidden,
        history: History,
        moment: Moment,
    ) -> None:
        self._step_keys = state.tuning.bulk_keys
        self._versions, self._deadlines, self._sessions = versions, versions.deadlines, sessions
        self._sweeps, self._hidden, self._history = sweeps, hidden, history
        self._moment = moment

    def due(self, now: float) -> bool:
        stale = now > self._moment.now + STAMP_S
        timers = self._deadlines, self._sessions.timers
        timed = any(each.any_due(now) or (stale and each.running) for each in timers)
        return timed or bool(self._hidden.sweeps) or self._history.burying

    def step(self) -> None:
        self._sessions.expire()
        self._expire_keys(self._moment.now)
        self._sweeps.step()
        self._history.bury(self._versions.revision)

    def _expire_keys(self, now: float) -> None:
        late = now > 1 and self._deadlines.due(now - 1, 1)
        most = self._step_keys * (_CATCH_UP if late else 1)
        if keys := self._deadlines.due(now, most):
            self._versions.next_revision()
            enough = self._history.work + most
            for key in sorted(keys):
                self._versions.write(key, None)
                if self._history.work >= enough:
                    break
