"""A real SLURM on this machine: a controller and two nodes, each a host of its own in a network namespace.

Debian's packages are unpacked into a temporary folder and never installed, and the cluster has its own key, settings
and network. So it neither sees nor changes a SLURM, a munge or an interface that the machine has.

A node has its own name, processes, /tmp and /dev/shm, and no route to anywhere else. It shares all other folders.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from inner_pytest import eventually

PACKAGES = ("munge", "libmunge2", "slurm-client", "slurmctld", "slurmd", "slurm-wlm-basic-plugins")
NODES = ("alder", "birch")
ADDRESSES = {"login": "10.0.0.1", "alder": "10.0.0.2", "birch": "10.0.0.3"}
SETTINGS = """
ClusterName=torchmatrix
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={root}/munge.socket
PluginDir={plugins}
PlugStackConfig={root}/plugstack.conf
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/login.pid
SlurmdPidFile={root}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MaxArraySize=5
SchedulerParameters=max_array_tasks=4,batch_sched_delay=0,sched_interval=1
SlurmdTimeout=30
ReturnToService=2
NodeName=alder,birch CPUs=1 Gres=gpu:2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


class LocalSlurm:
    """`slurm("squeue")` runs one of its commands. With `slurm.path` as PATH, so does any program."""

    def __init__(self, cleanup, shared):
        """Nodes also see those of the `shared` folders that are in /tmp."""
        self.root = Path(tempfile.mkdtemp(prefix="torchmatrix-slurm-", dir="/var/tmp"))
        cleanup.callback(shutil.rmtree, self.root)
        self.root.chmod(0o755)
        self.path = f"{self.root / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self._shared = {each.parts[2] for each in shared if each.is_relative_to("/tmp")}
        self._hosts = {}
        self._unpack()
        self._configure()
        self._connect(cleanup)
        for host in ADDRESSES:
            cleanup.callback(self.kill, host)
            self._boot(host)
        self.restore()

    def __call__(self, *command):
        return call(*command, env={"PATH": self.path})

    def kill(self, host):
        """As in a power cut: no process has the time to say anything."""
        self.cut(host)
        if unshare := self._hosts.pop(host, None):
            with contextlib.suppress(psutil.NoSuchProcess):
                for first in psutil.Process(unshare.pid).children():
                    first.kill()  # and with it every process of its host
            unshare.wait()

    def cut(self, host):
        self._ip("login", f"link set to-{host} down")

    def part_the_nodes(self):
        """Each still reaches the login host."""
        for node in NODES:
            self._ip("login", f"link set to-{node} type bridge_slave isolated on")

    def restore(self):
        """Every node is up, linked and idle."""
        for host in ADDRESSES:
            self._ip("login", f"link set to-{host} up")
            self._ip("login", f"link set to-{host} type bridge_slave isolated off")
            self._ip(host, "neigh flush all")
            if host not in self._hosts:
                self._boot(host)
        self("scancel", "--user=root")
        eventually(self._is_idle)

    def processes_on(self, node):
        """The command lines of all but SLURM's own."""
        found = []
        for process in psutil.Process(self._hosts[node].pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [] if process.name().startswith(("slurm", "bash")) else [" ".join(process.cmdline())]
        return list(filter(None, found))

    def _is_idle(self):
        states = dict(line.split() for line in self("sinfo", "--Node", "--noheader", "--format=%N %T").splitlines())
        for node in (node for node in NODES if states[node].startswith(("down", "drain"))):
            subprocess.run([self.root / "bin/scontrol", "update", f"node={node}", "state=resume"], capture_output=True)
        return set(states.values()) == {"idle"}

    def _unpack(self):
        (debs := self.root / "debs").mkdir()
        lacking = re.findall(r"(?m)^Inst (\S+)", call("apt-get", "install", "-s", "--no-install-recommends", *PACKAGES))
        call("apt-get", "download", *{*PACKAGES, *lacking}, cwd=debs)
        for package in debs.iterdir():
            call("dpkg", "--extract", package, self.root)
        for daemon in self.root.glob("usr/sbin/*-wlm"):  # each knows by its name that it is one
            daemon.rename(str(daemon).removesuffix("-wlm"))

    def _configure(self):
        root, (plugins,) = self.root, self.root.glob("usr/lib/*/slurm-wlm")
        (root / "slurm.conf").write_text(SETTINGS.format(root=root, plugins=plugins))
        (root / "gres.conf").write_text(f"Name=gpu File={root}/gpu[0-1]\n")
        for number, device in enumerate(["/dev/null", "/dev/zero"]):  # SLURM only counts them
            (root / f"gpu{number}").symlink_to(device)
        (root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd for a scope
        hosts = {"localhost": "127.0.0.1", **ADDRESSES}
        (root / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))
        self._environ = {"LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}", "SLURM_CONF": f"{root}/slurm.conf"}
        call(root / "usr/sbin/mungekey", f"--keyfile={root}/munge.key", env=self._environ)
        (root / "bin").mkdir()
        for program in (root / "usr/bin").glob("s*"):
            # A caller outside the cluster gets the login host's view, and one on a node keeps its own.
            (root / "bin" / program.name).write_text(
                f"#!/bin/sh\nexport {' '.join(map('='.join, self._environ.items()))}\n"
                f'[ /etc/hosts -ef {root}/hosts ] && exec {program} "$@"\n'
                f'exec nsenter --target="$(cat {root}/login.host)" --net --uts --mount --wd="$PWD" {program} "$@"\n'
            )
            (root / "bin" / program.name).chmod(0o755)

    def _connect(self, cleanup):
        for host, address in ADDRESSES.items():
            call("ip", "netns", "add", self._namespace(host))
            cleanup.callback(call, "ip", "netns", "delete", self._namespace(host))
            if host == "login":
                self._ip(host, "link add switch up type bridge")
            self._ip("login", f"link add to-{host} up master switch type veth peer eth0 netns {self._namespace(host)}")
            for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                self._ip(host, step)

    def _boot(self, host):
        root, programs = self.root, self.root / "usr/sbin"
        steps = [f"hostname {host}", f"mount --bind {root}/hosts /etc/hosts"]
        if host == "login":
            files = " ".join(f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed", "log"))
            steps += [f"{programs}/munged --socket={root}/munge.socket {files}", f"{programs}/slurmctld -D"]
        else:
            own = Path(tempfile.mkdtemp(dir=root))
            for name in map(shlex.quote, self._shared):
                steps += [f"mkdir {own}/{name}", f"mount --bind /tmp/{name} {own}/{name}"]
            steps += [f"mount --rbind {own} /tmp", "mount -t tmpfs shm /dev/shm"]
            steps += [f"{programs}/slurmd -D -c -N {host} -d {programs}/slurmstepd"]
        command = ["ip", "netns", "exec", self._namespace(host), "unshare", "--uts", "--pid", "--fork", "--mount-proc"]
        (pid_file := root / f"{host}.pid").unlink(missing_ok=True)
        with (root / f"{host}.log").open("a") as log:
            # The shell stays, as the host's first process, which reaps orphans.
            self._hosts[host] = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command, "--kill-child", "bash", "-ec", "; ".join([*steps, "exit"])],
                env={**self._environ, "PATH": os.environ["PATH"]},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (root / f"{host}.host").write_text(str(self._hosts[host].pid))
        eventually(lambda: pid_file.exists() or self._hosts[host].poll() is not None)
        assert self._hosts[host].poll() is None, (root / f"{host}.log").read_text()

    def _ip(self, host, words):
        call("ip", "-netns", self._namespace(host), *words.split())

    def _namespace(self, host):
        return f"{self.root.name}-{host}"
