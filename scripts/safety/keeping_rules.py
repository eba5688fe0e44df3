"""The rules that keep a write's copies, and keep the replicas alike."""

from rule import (
    ADMISSION,
    CATCH_UP,
    COORDINATOR,
    DIVERGENCE,
    LOG,
    PROPOSER,
    REPLICA,
    SEGMENTS,
    STATE,
    rule,
)

NODE = "paxos/node/node.py"

COPIES = [
    rule(
        "a witness lists the votes under its snapshot",
        "a_witness_that_takes_a_snapshot_keeps_the_votes_under_it",
        (LOG, "if not ledger.trimmed < first < ledger.first:", "if True:"),
    ),
    rule(
        "only a slot chosen before the Prepare is deduced",
        "old_votes_do_not_decide_a_slot_that_was_chosen_after_them",
        (PROPOSER, "min(chosen, passed)", "passed"),
    ),
    rule(
        "a slot is deduced from a majority's votes",
        "a_slot_is_deduced_only_from_the_votes_of_a_majority",
        (PROPOSER, " if slot not in self._unreported[each]]", "]"),
    ),
    rule(
        "a promise must answer this life's Prepare",
        "a_promise_counts_only_if_it_covers_the_slots_asked_for",
        (PROPOSER, "if promise.first > self._asked_from", "if 0 > self._asked_from"),
    ),
    rule(
        "a removal leaves enough copies",
        "a_removal_waits_until_the_others_hold_the_data",
        (ADMISSION, "if not behind or not member.voting:", "if True:"),
    ),
    rule(
        "a removal returns once it is settled",
        "a_removal_returns_only_once_the_new_voters_durably_know",
        (ADMISSION, "retired and self.settled and", "retired and"),
    ),
    rule(
        "only what is synced settles a change",
        "a_removal_returns_only_once_the_new_voters_durably_know",
        (REPLICA, "durable=self.log.durable", "durable=self.log.released"),
    ),
    rule(
        "only a node that is up to date says that a name is gone",
        "a_node_that_is_behind_does_not_say_that_a_voter_is_gone",
        (ADMISSION, "return request.current and", "return"),
    ),
    rule(
        "a promotion is shown once it is settled",
        "a_newcomer_is_shown_to_vote_only_once_a_disk_may_be_lost",
        (ADMISSION, "if m.id in self._promoted else m", "if False else m"),
    ),
    rule(
        "a lost voter is shown until its removal is settled",
        "a_lost_voter_is_shown_until_another_disk_may_be_lost",
        (ADMISSION, "[*self._removed, ", "["),
    ),
    rule(
        "a witness is no copy for a replica behind its log",
        "a_witness_gets_no_vote_while_a_full_replica_is_behind_its_snapshot",
        ("paxos/replica/copies.py", "reports[voter.id].log_after, changed_at", "0, changed_at"),
    ),
    rule(
        "a witness settles no change that a full voter has missed",
        "a_promotion_is_not_settled_by_a_witness_while_the_newcomer_knows_nothing_of_it",
        (ADMISSION, "changed_at=slot", "changed_at=0"),
    ),
    rule(
        "a cluster does not outgrow a founder's line",
        "no_start_line_founds_a_second_cluster_after_a_loss_that_the_first_survives",
        ("paxos/consensus/membership.py", "return 0 < 2 * founders < voters", "return False"),
    ),
    rule(
        "a founder does not start on an outgrown line",
        "a_founder_does_not_start_on_a_line_that_its_cluster_has_outgrown",
        (NODE, "raise StartError(hazard)", "pass"),
    ),
    rule(
        "a lone founder is not removed on its founding line",
        "a_lone_founder_is_not_removed_while_its_line_could_found_again",
        (ADMISSION, "if report and report.founders == 1 and", "if False and"),
    ),
    rule(
        "a removed node does not rejoin to mend itself",
        "a_node_that_was_removed_does_not_rejoin_to_mend_itself",
        (
            "paxos/node/recovery.py",
            "if self._casualty.id in info.membership.retired:",
            "if False:",
        ),
    ),
    rule(
        "a lower floor replaces one that was lost",
        "a_floor_that_was_lost_with_its_vote_blocks_no_read",
        (COORDINATOR, "while waiting and waiting[-1].floor > grant.floor:", "while False:"),
    ),
    rule(
        "a damaged folder stays until the others have a leader",
        "the_only_full_replica_keeps_its_damaged_folder",
        ("paxos/node/recovery.py", "not info.sound_leader or ", ""),
    ),
]

DIFFERENCES = [
    rule(
        "a replica that is outvoted is mended",
        "a_replica_that_differs_stops_within_a_second_and_is_mended",
        (DIVERGENCE, "if report.verdict == Verdict.OUTVOTED and", "if False and"),
    ),
    rule(
        "the digest covers every row written",
        "a_replica_that_differs_stops_within_a_second_and_is_mended",
        (
            "paxos/storage/table.py",
            "self._effects.append(key)\n        self._effects.append(value)",
            "pass",
        ),
    ),
    rule(
        "a replica in dispute answers nothing",
        "one_against_one_neither_answers_until_the_third_decides",
        (REPLICA, " or self.divergence.objection", ""),
    ),
    rule(
        "a copy has no say on who is right",
        "a_copy_does_not_help_its_donor_to_outvote_the_healthy_replica",
        (DIVERGENCE, "group = [peer for peer in group if not self._is_copy(peer)]", "pass"),
    ),
    rule(
        "a copy is still one after a restart",
        "a_copy_does_not_help_its_donor_to_outvote_the_healthy_replica",
        (STATE, "self.disputes = self._checkpoint.provenance", "self.disputes = False, (), ()"),
    ),
    rule(
        "what a verify found outlives a restart",
        "a_restart_does_not_forget_what_a_verify_found",
        (STATE, "self.disputes = self._checkpoint.provenance", "self.disputes = False, (), ()"),
    ),
    rule(
        "a dispute outlives a restart",
        "a_restart_does_not_end_a_dispute",
        (DIVERGENCE, "in self._state.disputes:", "in ():"),
    ),
    rule(
        "a newcomer starts from a snapshot",
        "the_replica_that_the_operator_keeps_is_the_one_that_newcomers_copy",
        (CATCH_UP, "return 0 if new and", "return 0 if False and"),
    ),
    rule(
        "replicas compare their logs",
        "logs_that_differ_are_never_mixed_and_both_are_kept",
        (DIVERGENCE, "if lineage is not None and self._state", "if False and self._state"),
    ),
    rule(
        "a log must have its noted size",
        "a_log_cut_short_is_never_taken_for_whole",
        (SEGMENTS, "if (end.segment, self._disk.size(name)) < grown:", "if False:"),
    ),
    rule(
        "a log must reach its noted end",
        "damage_to_the_last_vote_is_not_taken_for_a_torn_write",
        (SEGMENTS, "if end < written:", "if False:"),
    ),
    rule(
        "a last group one bit from whole is mended",
        "damage_to_the_last_vote_is_not_taken_for_a_torn_write",
        (SEGMENTS, "if body := mended_body_in(view[offset:], salt, offset):", "if False:"),
    ),
    rule(
        "a start adds up the rows",
        "a_row_hidden_while_a_node_was_stopped_is_never_taken_for_absent",
        (STATE, "if sums.tables != self._checkpoint.sums:", "if False:"),
    ),
    rule(
        "nothing is served before the check",
        "a_node_votes_while_it_checks_its_state_but_answers_nothing",
        (REPLICA, 'return f"node {self.me.name} is checking its data"', "pass"),
    ),
    rule(
        "a scrub runs in the background",
        "the_scrub_finds_damage_that_nobody_reads",
        (REPLICA, "keep_scrubbing(store.scrub,", "(store.scrub,"),
    ),
    rule(
        "a snapshot adds up its rows",
        "a_donor_does_not_pass_on_a_state_that_lacks_a_row",
        ("paxos/storage/stored.py", "if self.sums is not None and any(", "if False and any("),
    ),
]
