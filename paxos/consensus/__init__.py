"""Multi-Paxos with read leases, as pure logic: no network, disk, clock or global randomness.

Read `acceptor`, `proposer` and `learner` for the log, then `grantor` and `coordinator` for leases.
`voter`, `candidate`, `leader` and `reads` say when each may act, and `participant` joins them.
"""
