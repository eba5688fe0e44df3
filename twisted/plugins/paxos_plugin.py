"""The drop-in through which twistd finds the daemon."""

from twisted.application.service import ServiceMaker

paxos = ServiceMaker("paxos", "paxos.node.daemon", "A node of a Paxos cluster.", "paxos")
