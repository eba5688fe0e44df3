"""The rules of the log, of reads and of the state machine; and the list of all rules."""

from keeping_rules import COPIES, DIFFERENCES
from rule import (
    ACCEPTOR,
    CANDIDATE,
    COORDINATOR,
    EXECUTOR,
    FORMATION,
    GRANTOR,
    LEADER,
    LEARNER,
    LOG,
    PARTICIPANT,
    PROPOSER,
    READS,
    REPLICA,
    SEGMENTS,
    VOTER,
    rule,
)

THE_LOG = [
    rule(
        "an Accepted waits for its sync",
        "a_write_is_not_acknowledged_until_a_majority_has_synced_it",
        (
            VOTER,
            "self.held.append((to, reply))",
            "self._send_accepted(to, reply) if isinstance(reply, Accepted) else "
            "self.held.append((to, reply))",
        ),
        scenario="voter-crash",
    ),
    rule(
        "a Promise waits for its sync",
        "a_promise_is_synced_before_it_is_sent",
        (
            VOTER,
            "self.held.append((to, reply))",
            "own = to == reply.ballot.node == self._runtime._me\n"
            "        early = isinstance(reply, Promise) and not own\n"
            "        self.synced([(to, reply)]) if early else self.held.append((to, reply))",
        ),
        scenario="voter-crash",
    ),
    rule(
        "a sync reaches the disk",
        "every_node_loses_power_just_as_a_write_is_acknowledged",
        (LOG, "self._open.waiters.append(done)", "done()"),
    ),
    rule(
        "a candidate syncs its ballot before it uses it",
        "a_ballot_is_not_used_again_after_a_restart",
        (
            CANDIDATE,
            "self._runtime.send((self.proposer.ballot.node,), self.proposer.prepare())",
            "self._asked_others = True; "
            "self._runtime.send(self.proposer.voters, self.proposer.prepare())",
        ),
        scenario="leader-crash",
    ),
    rule(
        "a lower Prepare is refused",
        "a_late_prepare_does_not_lower_a_promise",
        (ACCEPTOR, "if prepare.ballot < self.promised:", "if False:"),
        (ACCEPTOR, "if prepare.ballot > self.promised:", "if True:"),
        scenario="duel",
    ),
    rule(
        "a lower Accept is refused",
        "a_deposed_leaders_accept_is_refused",
        (ACCEPTOR, "if ballot < self.promised:", "if False:"),
        scenario="duel",
    ),
    rule(
        "accepting also promises",
        "an_accept_is_a_promise_even_after_a_restart",
        (ACCEPTOR, "self.promised = ballot\n", "pass\n"),
        scenario="late-accept",
    ),
    rule(
        "a promise made by accepting survives a restart",
        "an_accept_is_a_promise_even_after_a_restart",
        ("paxos/storage/ledger.py", "if kind == Kind.ACCEPT:", "if False:"),
    ),
    rule(
        "an Accept never alters a released slot",
        "a_late_accept_does_not_alter_a_fetched_slot",
        (ACCEPTOR, "if slot <= self.released:", "if False:"),
        (LOG, "if slot <= self.released:", "if False:"),
        (
            "paxos/storage/ledger.py",
            "self.unreleased[record[1]] = at",
            "self.unreleased[record[1]] = at\n"
            "            if self.first <= record[1] <= self.released:\n"
            "                self._positions[record[1] - self.first] = "
            "at.segment << 32 | at.offset",
        ),
    ),
    rule(
        "a new leader adopts the vote with the highest ballot",
        "a_new_leader_adopts_the_vote_with_the_highest_ballot",
        (PROPOSER, " or ballot > self._highest[slot].ballot:", ":"),
        scenario="third-ballot",
    ),
    rule(
        "a new leader proposes again what it recovers",
        "a_new_leader_adopts_the_vote_with_the_highest_ballot",
        (PROPOSER, "vote.value if vote else NO_OP", "NO_OP"),
        scenario="two-slots",
    ),
    rule(
        "phase 1 needs a majority",
        "a_new_leader_adopts_the_vote_with_the_highest_ballot",
        (PROPOSER, "is_majority(self._promised_by, self.voters)", "self._promised_by"),
        scenario="duel",
    ),
    rule(
        "a candidate that is behind catches up first",
        "a_candidate_that_is_behind_catches_up_before_it_proposes",
        (PROPOSER, " and released >= self.must_learn", ""),
        scenario="duel",
    ),
    rule(
        "phase 2 needs a majority",
        "only_a_majority_of_the_voters_chooses",
        (PROPOSER, "if is_majority(proposal.accepted_by, self.voters):", "if True:"),
        scenario="duel",
    ),
    rule(
        "only voters count towards a majority",
        "only_a_majority_of_the_voters_chooses",
        (PROPOSER, " is None and acceptor in self.voters:", " is None:"),
        (
            PROPOSER,
            "if is_majority(proposal.accepted_by, self.voters):",
            "if 2 * len(proposal.accepted_by) > len(self.voters):",
        ),
    ),
    rule(
        "a learner trusts only votes at the announcing ballot",
        "a_restart_does_not_apply_a_value_that_was_never_chosen",
        (LEARNER, " or vote.ballot != self._ballot:", ":"),
        scenario="third-ballot",
    ),
    rule(
        "a membership change waits for every earlier slot",
        "a_deposed_leaders_membership_change_cannot_undo_a_later_one",
        (LEADER, "if self._change and not self.proposer.proposals:", "if self._change:"),
    ),
    rule(
        "a leader announces no slot that it learned from another",
        "a_deposed_leader_does_not_announce_a_slot_that_it_fetched",
        (PARTICIPANT, "self._stop_leading()\n        return", "return"),
        (
            LEADER,
            "Heartbeat(self.proposer.ballot, self.proposer.released,",
            "Heartbeat(self.proposer.ballot, max(self.applied, self.proposer.released),",
        ),
    ),
    rule(
        "a restart applies only released slots",
        "a_restart_does_not_apply_a_value_that_was_never_chosen",
        (
            REPLICA,
            "self._applier.replay(self.log)",
            "self._applier.replay(self.log); acceptor = self.paxos.acceptor; "
            "self.paxos._learn(acceptor.promised, acceptor.top)",
        ),
    ),
]

MEMBERSHIP = [
    rule(
        "nothing is proposed past a membership change",
        "nothing_is_proposed_past_a_membership_change",
        (PROPOSER, "self.closed = is_membership(value)", "pass"),
    ),
    rule(
        "a membership change voids a candidate's promises",
        "a_candidate_that_learns_of_new_voters_discards_its_promises",
        (PARTICIPANT, "elif not isinstance(self.role, Follower):", "elif self.leader:"),
        (PARTICIPANT, "elif isinstance(role, Candidate):", "if isinstance(role, Candidate):"),
    ),
    rule(
        "a cluster forms only once every founder has recorded it",
        "no_cluster_forms_until_every_founder_has_recorded_it",
        (FORMATION, "if all(peer.cluster_id ==", "if any(peer.cluster_id =="),
    ),
    rule(
        "a node that lost its disk never votes as its old self",
        "a_voter_that_lost_its_only_other_copy_does_not_vote",
        ("paxos/node/node.py", 'f"{self._random.getrandbits(64):016x}"', "config.name"),
        (FORMATION, "elif founders.get(identity.id):", "elif False:"),
    ),
    rule(
        "damage in the log is never taken for its end",
        "a_voter_that_lost_its_only_other_copy_does_not_vote",
        (SEGMENTS, 'raise Damage(f"{name} is damaged at byte {offset}")', "return"),
        (SEGMENTS, "self._check_reach(self.end)", "pass"),
    ),
]

LOCAL_READS = [
    rule(
        "an Accepted names the holders",
        "a_write_waits_out_a_holder_that_cannot_be_reached",
        (VOTER, "self.grantor.holders(now)", "()"),
        scenario="lease",
    ),
    rule(
        "a release waits for the named holders",
        "a_write_waits_out_a_holder_that_cannot_be_reached",
        (PROPOSER, " or self.awaited(self.released + 1, now):", ":"),
        scenario="lease",
    ),
    rule(
        "a lease runs out",
        "a_write_waits_out_a_holder_that_cannot_be_reached",
        (COORDINATOR, "return now < self.lease_ends_at", "return self.lease_ends_at > -math.inf"),
        scenario="grantor-crash",
    ),
    rule(
        "a lease needs a majority's grants",
        "a_write_waits_out_a_holder_that_cannot_be_reached",
        (COORDINATOR, "ranked[majority(self.voters) - 1]", "ranked[0]"),
        scenario="lease",
    ),
    rule(
        "a grant runs from its request",
        "a_grant_runs_from_when_it_was_asked_for",
        (
            COORDINATOR,
            "asked_at + grant.duration_s",
            "self._asked[self._tags[-1]][1] + grant.duration_s",
        ),
        scenario="late-grant",
    ),
    rule(
        "a holder allows for drift",
        "a_lease_ends_in_time_on_a_clock_that_runs_slow",
        (COORDINATOR, " * (1 - DRIFT_MARGIN)", ""),
    ),
    rule(
        "a request's tag is random",
        "a_grant_from_before_a_restart_is_ignored",
        (COORDINATOR, "self._random.getrandbits(63)", "self.round"),
        scenario="late-grant",
    ),
    rule(
        "a grant is usable only through its floor",
        "a_grant_is_of_no_use_below_its_floor",
        (COORDINATOR, " and grants[0].floor <= self.applied:", ":"),
        scenario="lease",
    ),
    rule(
        "the floor covers accepted slots",
        "a_grant_is_of_no_use_below_its_floor",
        (VOTER, "self.acceptor.top", "self.acceptor.released"),
        scenario="lease",
    ),
    rule(
        "the floor rises before the holders are named",
        "a_grant_between_an_accept_and_its_sync_is_not_overlooked",
        (ACCEPTOR, "self.top = max(self.top, slot)\n            self._journal", "self._journal"),
        (
            VOTER,
            "return reply is not None and",
            "if isinstance(reply, Accepted):\n"
            "            reply = evolve(reply, holders=self.grantor.holders(self._runtime.now()))\n"
            "        return reply is not None and",
        ),
        (
            VOTER,
            "runtime.send((to,), Accepted(reply.ballot, reply.slot, self.grantor.holders(now)))",
            "self.acceptor.top = max(self.acceptor.top, reply.slot); runtime.send((to,), reply)",
        ),
        scenario="lease",
    ),
    rule(
        "no request shortens a grant",
        "a_quorum_read_does_not_shorten_the_readers_grant",
        (GRANTOR, "max(now + duration_s, self._expiries.get(holder, now))", "now + duration_s"),
    ),
    rule(
        "a restarted acceptor waits out its grants",
        "voters_that_restart_do_not_release_a_write_behind_a_newcomers_back",
        (VOTER, "if now < self.grantor.silent_until:", "if False:"),
        scenario="together",
    ),
    rule(
        "a longer lease is recorded before it is granted",
        "a_longer_lease_is_granted_only_once_a_restart_would_wait_it_out",
        (
            "paxos/replica/lease_limit.py",
            "limit_s = min(wanted_s, self._recorded_s)",
            "limit_s = wanted_s",
        ),
    ),
    rule(
        "an Invalidate waits until the slot is chosen",
        "a_holder_is_not_invalidated_before_the_slot_is_chosen",
        (
            PROPOSER,
            "(s, p.chosen_at) for s, p in self.proposals.items() if p.chosen_at is not None",
            "(s, p.chosen_at or 0.0) for s, p in self.proposals.items()",
        ),
        (PROPOSER, "return proposal.chosen_at is not None", "return True"),
        scenario="holder-crash",
    ),
    rule(
        "a read waits for an invalidated slot",
        "an_invalidated_holder_answers_nothing_until_it_has_applied_the_slot",
        (READS, "invalidated = self._coordinator.invalidated", "invalidated = 0"),
        scenario="grantor-crash",
    ),
    rule(
        "a read waits for a pending slot",
        "a_read_waits_for_a_pending_slot_only_if_it_touches_the_key",
        (READS, "for slot, keys in self._pending:", "for slot, keys in ():"),
        scenario="lease",
    ),
    rule(
        "a listing waits for every pending slot",
        "a_read_waits_for_a_pending_slot_only_if_it_touches_the_key",
        (READS, "if scope is None:", "if scope is None:\n        return False\n    if False:"),
        scenario="lease",
    ),
    rule(
        "a read waits for the highest pending slot",
        "a_read_waits_for_the_highest_pending_slot",
        (READS, ", reverse=True)", ")"),
        scenario="two-writes",
    ),
    rule(
        "a vote from before a restart is pending",
        "a_vote_from_before_a_restart_still_holds_up_reads",
        (
            PARTICIPANT,
            "self.detector = ",
            "self.acceptor.recovered = list(self.acceptor.votes.values()); self.detector = ",
        ),
        (
            READS,
            "in self._touched.items()]",
            "in self._touched.items() "
            "if self._acceptor.votes[slot] not in self._acceptor.recovered]",
        ),
    ),
    rule(
        "a slot is pending while it is fetched again",
        "a_slot_stays_pending_while_it_is_fetched_again",
        (
            LEARNER,
            "vote.ballot != self._ballot:\n",
            "vote.ballot != self._ballot:\n"
            "                acceptor._forget(acceptor.released + 1)\n",
        ),
        scenario="new-leader",
    ),
    rule(
        "a round confirms only reads that came before it",
        "a_round_that_began_before_a_read_does_not_confirm_it",
        (READS, "self._coordinator.round + 1", "self._coordinator.confirmed_round + 1"),
        scenario="late-grant",
    ),
    rule(
        "a read that waited across a membership change asks again",
        "a_read_that_waited_across_two_membership_changes_asks_again",
        (READS, "if self._coordinator.voters is voters:", "if True:"),
    ),
]

THE_STATE_MACHINE = [
    rule(
        "a repeated write gets its first result",
        "a_write_that_arrives_twice_is_applied_once",
        (EXECUTOR, "if number in known:", "if False:"),
    ),
    rule(
        "a write below the lowest unanswered is not applied",
        "a_very_late_copy_of_a_write_is_not_applied",
        (EXECUTOR, "elif number < lowest:", "elif False:"),
    ),
    rule(
        "a stamp counts only after the batch that it was made to follow",
        "a_write_recovered_from_an_earlier_leader_does_not_expire_a_lock_early",
        (EXECUTOR, "if after != self.stamp:", "if False:"),
    ),
]

RULES = [*THE_LOG, *MEMBERSHIP, *LOCAL_READS, *THE_STATE_MACHINE, *COPIES, *DIFFERENCES]
