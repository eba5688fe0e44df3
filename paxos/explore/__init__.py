"""A model checker: it runs three production `Participant`s through every order of their steps.

`scenarios` sets the bounds, `node` lists the steps, and `invariants` judges. `search`, `local` and
`snapshot` state the reductions that they make. These bounds hold in every scenario:

- There are three full voters, and no membership change, snapshot or Promise of several pages.
- The nodes share one clock, which does not drift. It moves only to the deadline of some timer,
  and a timer may fire at any moment from then on.
- Nobody ticks or holds a pre-vote. A node may stand at any moment instead.
- A node handles its messages to itself at once, as in production.
- A sync is one step. A fetch brings one slot. A node has one read at a time, of every key.
"""
