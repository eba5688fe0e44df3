"""Hold, drop or watch chosen peer messages, as they leave their sender.

    late = cluster.mail.hold(Accept, sender="a", to="bc")
    cluster.wait(lambda: late.caught)
    ...
    late.deliver()

This can reorder what TCP would not. Paxos must not care.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from attrs import Factory, define

from paxos.consensus.messages import Message

Kinds = type | tuple[type, ...]


class Letter(NamedTuple):
    sender: str  # A name.
    to: str
    message: Any
    # Hands it to the recipient's present process, past all rules and cuts. May be repeated.
    deliver: Callable[[], None]


@define(eq=False)
class Rule:
    mail: "Mail"
    action: Callable[[Letter], bool]  # Returns whether the letter goes on its way.
    kinds: Kinds
    senders: Collection[str] | None
    recipients: Collection[str] | None
    where: Callable[[Any], object] | None
    caught: list[Letter] = Factory(list)

    def matches(self, sender: str, to: str, message: Message) -> bool:
        if sender == to and not (self.senders and self.recipients):
            return False  # A node's messages to itself have to be asked for by name.
        return (
            isinstance(message, self.kinds)
            and (self.senders is None or sender in self.senders)
            and (self.recipients is None or to in self.recipients)
            and (self.where is None or bool(self.where(message)))
        )

    def deliver(self) -> None:
        """Deliver what has been held so far, in order. The rule stays."""
        letters, self.caught = self.caught, []
        for letter in letters:
            letter.deliver()

    def lift(self) -> None:
        """Catch no more. What was held stays held, until `deliver`."""
        if self in self.mail.rules:
            self.mail.rules.remove(self)

    def release(self) -> None:
        self.lift()
        self.deliver()


class Mail:
    """Nodes are named by single letters, so `to="bc"` means either. The oldest rule goes first."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []

    def hold(
        self,
        kinds: Kinds = object,
        sender: Collection[str] | None = None,
        to: Collection[str] | None = None,
        where: Callable[[Any], object] | None = None,
        action: Callable[[Letter], bool] = lambda letter: False,
    ) -> Rule:
        self.rules.append(Rule(self, action, kinds, sender, to, where))
        return self.rules[-1]

    drop = hold  # A message that is never delivered is lost.

    def watch(self, *args: Any, **kwargs: Any) -> Rule:
        """Like `hold`, but the messages go on their way too."""
        rule = self.hold(*args, **kwargs)
        rule.action = lambda letter: True
        return rule

    def lets_through(self, letter: Letter) -> bool:
        for rule in self.rules:
            if rule.matches(letter.sender, letter.to, letter.message):
                rule.caught.append(letter)
                if not rule.action(letter):
                    return False
        return True
