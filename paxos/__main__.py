from paxos.cli.main import main

main(prog_name="paxos")
