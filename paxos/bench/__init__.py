"""The workloads behind `paxos bench`."""
