"""This module makes several hosts and a Slurm queue on one Linux machine, for cluster.py.

It needs root. Each host is a network namespace with a link to one switch, and nothing joins them to
the machine's own network. Whatever a function here starts, it removes at the end of its block.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_SUBNET = "10.213.0"
_PATIENCE_SECONDS = 900
# This shell script hides a folder behind an empty one, and then runs a command. `ip netns exec`
# gives it mounts of its own, so other processes still see the folder.
_HIDING = 'mount -t tmpfs tmpfs "$0" && cd "$0" && exec "$@"'

# The node claims 32 cores, so that two of the manual's jobs run at once and the others queue.
_SLURM_CONF = """\
ClusterName=benchmark
SlurmctldHost={name}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName={name} NodeAddr={address} CPUs=32 RealMemory=16384
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def output_of(*command: object) -> str:
    """Run a command to its end, and return what it printed."""
    return subprocess.check_output(list(map(str, command)), text=True)


def wait_until(is_ready: Callable[[], object], what: str) -> None:
    """Return once the function gives a true value, or stop the script if that takes too long."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_ready():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}")
        time.sleep(0.2)


@dataclass(frozen=True)
class Host:
    """A `Host` is a network namespace. Its link ends in the namespace `switch`, at `port`."""

    namespace: str
    address: str
    switch: str
    port: str

    def command(self, *arguments: object, hiding: Path | None = None) -> list[str]:
        """Return a command that runs on this host, where the folder `hiding` is its own."""
        hide = ["sh", "-c", _HIDING, hiding] if hiding else []
        return list(map(str, ["ip", "netns", "exec", self.namespace, *hide, *arguments]))

    def start(self, *arguments: object, log: Path, hiding: Path | None = None) -> subprocess.Popen:
        """Start a command on this host, in the folder of its log."""
        with log.open("a") as file:
            command = self.command(*arguments, hiding=hiding)
            return subprocess.Popen(command, cwd=log.parent, stdout=file, stderr=file)

    def set_link(self, state: str) -> None:
        """Set the link "down" or "up" at the switch. No connection is told that it has broken."""
        output_of("ip", "-n", self.switch, "link", "set", self.port, state)


@contextmanager
def _namespace(name: str) -> Iterator[str]:
    """Make a network namespace. Afterwards, end the processes in it and remove it."""
    namespace = f"seldojax-{os.getpid()}-{name}"
    output_of("ip", "netns", "add", namespace)
    try:
        output_of("ip", "-n", namespace, "link", "set", "lo", "up")
        yield namespace
    finally:
        while processes := output_of("ip", "netns", "pids", namespace).split():
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)
        output_of("ip", "netns", "delete", namespace)


@contextmanager
def hosts(count: int) -> Iterator[list[Host]]:
    """Yield this many hosts, which reach each other and nothing else."""
    with ExitStack() as stack:
        switch = stack.enter_context(_namespace("switch"))
        output_of(*f"ip -n {switch} link add bridge0 up type bridge".split())
        made = []
        for number in range(1, count + 1):
            name = stack.enter_context(_namespace(str(number)))
            host = Host(name, f"{_SUBNET}.{number}", switch, f"port{number}")
            for line in (
                f"-n {switch} link add {host.port} type veth peer eth0 netns {name}",
                f"-n {switch} link set {host.port} master bridge0 up",
                f"-n {name} address add {host.address}/24 dev eth0",
                f"-n {name} link set eth0 up",
                # Dask learns a host's address from its default route.
                f"-n {name} route add default dev eth0",
            ):
                output_of("ip", *line.split())
            made.append(host)
        yield made


@contextmanager
def slurm(folder: Path) -> Iterator[Host]:
    """Yield a host that runs Slurm, whose files are in this folder, and set SLURM_CONF for it."""
    conf = folder / "slurm.conf"
    key = folder / "munge.key"
    socket = folder / "munge.socket"
    with hosts(1) as (host,):
        name = output_of("hostname", "--short").strip()
        conf.write_text(_SLURM_CONF.format(name=name, address=host.address, folder=folder))
        # No job is put in a control group, but slurmd would still look for their version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "spool").mkdir()
        os.environ["SLURM_CONF"] = str(conf)
        # MUNGE requires that everyone may reach its socket.
        folder.chmod(0o755)
        output_of("mungekey", "--create", f"--keyfile={key}")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        host.start("munged", "--foreground", f"--socket={socket}", *files, log=folder / "munge.log")
        wait_until(socket.exists, "munged")
        for daemon in ("slurmctld", "slurmd"):
            host.start(daemon, "-D", log=folder / f"{daemon}.log")
        wait_until(lambda: "idle\n" in output_of(*host.command("sinfo", "--format=%T")), "slurmd")
        yield host
