"""How the demos tell what happens: line by line, and as a Mermaid sequence diagram."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TextIO

import click
import msgpack

from paxos.consensus import messages
from paxos.consensus.ballot import NO_OP, Ballot

REPLIES = (
    messages.Promise,
    messages.Accepted,
    messages.Nack,
    messages.PreVoted,
    messages.Grant,
    messages.Invalidated,
    messages.Hurry,
)


class Story:
    def __init__(self) -> None:
        self.show_value: Callable[[bytes], str] = lambda value: f'"{value.decode()}"'
        self.show_node: Callable[[str], str] = str
        self._cast: list[str] = []
        self._diagram = ["sequenceDiagram"]

    def cast(self, names: Iterable[str]) -> None:
        self._cast = list(names)
        self._diagram += [f"participant {name}" for name in self._cast]

    def chapter(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)
        self._diagram.append(f"Note over {self._cast[0]},{self._cast[-1]}: {_escaped(title)}")

    def note(self, who: str, text: str) -> None:
        click.secho(f"  {who}: {text}", fg="green")
        self._diagram.append(f"Note over {who}: {_escaped(text)}")

    def message(self, sender: str, to: str, message: object, lost: bool = False) -> None:
        text = self._describe(message) + (" [lost]" if lost else "")
        width = max(map(len, self._cast))
        colour = "red" if lost or isinstance(message, messages.Nack) else None
        click.secho(f"    {sender:>{width}} -> {to:<{width}}  {text}", fg=colour)
        arrow = "-x" if lost else "-->>" if isinstance(message, REPLIES) else "->>"
        self._diagram.append(f"{sender}{arrow}{to}: {_escaped(text)}")

    def diagram(self) -> str:
        return "\n    ".join(self._diagram) + "\n"

    def _show_ballot(self, ballot: Ballot) -> str:
        return f"{ballot.round}.{self.show_node(ballot.node)}"

    def _describe(self, message: object) -> str:
        number, value = self._show_ballot, self.show_value
        name = type(message).__name__
        match message:
            case str():
                return message
            case messages.Prepare(ballot) | messages.Heartbeat(ballot):
                return f"{name} {number(ballot)}"
            case messages.Promise(ballot, _, votes):
                held = [f"{value(v)} in slot {slot} at {number(b)}" for slot, b, v in votes]
                return f"Promise {number(ballot)}, holding {', '.join(held) or 'nothing'}"
            case messages.Accept(ballot, slot, proposed):
                return f"Accept {number(ballot)}, slot {slot}, {value(proposed)}"
            case messages.Accepted(ballot, slot):
                return f"Accepted {number(ballot)}, slot {slot}"
            case messages.Nack(ballot, promised):
                return f"Nack {number(ballot)}, promised {number(promised)}"
            case messages.Released(ballot, through):
                return f"Released {number(ballot)}, through slot {through}"
            case messages.Invalidate(slot) | messages.Invalidated(slot):
                return f"{name} slot {slot}"
            case messages.Fetch(first):
                return f"Fetch from slot {first}"
            case messages.Fetched(first, values):
                slots = [f"slot {slot} {value(v)}" for slot, v in enumerate(values, first)]
                return f"Fetched {', '.join(slots) or 'nothing'}"
        return name


def show_batch(value: bytes) -> str:
    """A slot of a real replica, whose clients only save."""
    if value == NO_OP:
        return "no-op"
    entries: list[Any] = [msgpack.unpackb(entry) for entry in msgpack.unpackb(value)[1]]
    saves = [command for entry in entries if entry[0] == "write" for _, command in entry[3]]
    parts = [f"{key}={msgpack.unpackb(saved)}" for _, key, saved in saves]
    return f"({', '.join(parts or [entry[0] for entry in entries])})"


def _escaped(text: str) -> str:
    """Mermaid gives these characters a meaning."""
    return re.sub(r"[#;<>\n]", lambda found: f"#{ord(found[0])};", text)


def run(demo: Callable[[Story], None], description: str | None) -> None:
    @click.command(help=description)
    @click.option(
        "--mermaid",
        type=click.File("w", encoding="utf-8", lazy=False),
        help="Also write a Mermaid sequence diagram to this file.",
    )
    def main(mermaid: TextIO | None) -> None:
        story = Story()
        click.echo((description or "").strip())
        demo(story)
        if mermaid:
            mermaid.write(story.diagram())

    main()
