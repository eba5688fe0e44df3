"""A shared notebook: three editors save at once through three nodes, while the leader is killed.

Nobody takes a lock. Each editor says which revision it started from, and `save` merges its edit
with what the others have saved since.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

from paxos import Client
from paxos.bench.scratch import scratch_cluster

KEY = "notebook"
SECTIONS = ("Birds", "Ferns", "Stones")
ENTRIES = 5
TIMEOUT_S = 30.0


def main() -> None:
    with scratch_cluster() as nodes:
        addresses = [node.address for node in nodes]
        # For the show: all three edit the same revision each time, so two of them must merge.
        in_step = threading.Barrier(len(SECTIONS), timeout=TIMEOUT_S)

        def edit(index: int) -> None:
            section = SECTIONS[index]
            # A client starts with its first address, and moves on if that node dies.
            with Client(addresses[index:] + addresses[:index], TIMEOUT_S) as db:
                for entry in range(1, ENTRIES + 1):
                    in_step.wait()
                    page = db.read(KEY)
                    heading = f"# {section}\n"
                    text = page.value.replace(heading, f"{heading}{section} entry {entry}\n")
                    in_step.wait()
                    if (index, entry) == (0, 3):
                        nodes[0].kill()
                        print(f"kill -9 {nodes[0].name}, the leader\n", end="")
                    revision = db.save(KEY, text, base=page.revision)
                    print(f"{section}: edited revision {page.revision}, saved {revision}\n", end="")

        with Client(addresses, TIMEOUT_S) as db, ThreadPoolExecutor(len(SECTIONS)) as editors:
            db.save(KEY, "".join(f"# {section}\n\n" for section in SECTIONS))
            list(editors.map(edit, range(len(SECTIONS))))
            print(f"\n{db.read(KEY).value}", end="")


if __name__ == "__main__":
    main()
