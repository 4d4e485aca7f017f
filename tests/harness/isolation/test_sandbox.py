"""A command in the sandbox, by each mechanism, on real files, sockets and processes that the test makes."""

import http.server
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from inner_pytest import eventually
from machines import AS_AN_ORDINARY_USER, WITHOUT_NAMESPACES
from own_code import processes_with

LARGE = 20 * 10**6
WAYS = {
    "namespaces": (),
    "namespaces-as-a-user": AS_AN_ORDINARY_USER,
    "landlock": WITHOUT_NAMESPACES,
    "landlock-as-a-user": (*AS_AN_ORDINARY_USER, *WITHOUT_NAMESPACES),
}
# GitHub's runners allow none. There, the other way is all that a user has too.
HAS_NAMESPACES = not subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode


class World:
    """A user's home with a project in it, and a disk elsewhere that gets no layer."""

    def __init__(self, home, elsewhere, way):
        self.home, self.elsewhere, self.way = home, elsewhere, way
        self.project, self.layered = home / "a, b: c/project", way.startswith("namespaces")
        for name in ("checkpoints/1.pt", "log.csv", "../runs/exp1/best.pt", "../beside.pt", "../../.cache/data/x.lock"):
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text("mine\n")
        (elsewhere / "model.pt").write_text("mine\n")
        (self.project / "model.pt").symlink_to(elsewhere / "model.pt")
        with (self.project / "large.bin").open("wb") as file:
            file.truncate(LARGE)

    def start(self, script, *options, before=()):
        command = [*before, *WAYS[self.way], sys.executable, Path(__file__).with_name("isolated.py"), script, *options]
        environ = {name: value for name, value in os.environ.items() if not name.startswith(("TORCHMATRIX", "XDG_"))}
        environ.update(HOME=str(self.home), ELSEWHERE=str(self.elsewhere))
        return subprocess.Popen(command, cwd=self.project, env=environ, stdout=subprocess.PIPE, start_new_session=True)

    def finish(self, process):
        ended = SimpleNamespace(**json.loads(process.communicate(timeout=120)[0]))
        assert ended.mechanism == ("user namespaces" if self.layered else "Landlock")
        return ended

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def state(self):
        paths = [path for root in (self.home, self.elsewhere) for path in root.rglob("*")]
        files = (path for path in paths if path.is_file() and ".cache/torchmatrix" not in str(path))
        return {path: (path.read_bytes()[:100], *path.stat()[:7], path.stat().st_mtime_ns) for path in files}


every_way = pytest.mark.parametrize("world", WAYS, indirect=True)


@pytest.fixture(params=["namespaces-as-a-user", "landlock"])
def world(request, tmp_path):
    if not HAS_NAMESPACES and request.param != "landlock":
        pytest.skip("needs-hardware: this machine refuses user namespaces")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as elsewhere:
        yield World(tmp_path / "home", Path(elsewhere), request.param)


@pytest.fixture
def hub():
    """A server of the user's on this machine, and the requests that reached it."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, requests
        server.shutdown()


def python(code):
    return f'"$PYTHON" - <<"END"\n{code}\nEND\n'


@every_way
def test_no_program_changes_a_file(world):
    sqlite3.connect(world.project / "runs.db").execute("create table runs (id)").connection.close()
    before = world.state()
    script = """
        rm -rf ../runs/exp1 checkpoints/*; cp log.csv model.pt; echo more >> ../beside.pt; echo more >> large.bin
        mv "$ELSEWHERE/model.pt" .; chmod 0 large.bin model.pt; touch -d 2001-01-01 large.bin "$ELSEWHERE/model.pt"
        truncate -s 0 large.bin; ln "$ELSEWHERE/model.pt" twin && echo more > twin; mv log.csv renamed.csv
        mkdir "$ELSEWHERE/new"; echo made > ~/.cache/data/prepared; echo more > ~/.cache/data/x.lock
    """ + python(
        "import ctypes, sqlite3\n"
        "with sqlite3.connect('runs.db') as database: database.execute('insert into runs values (1)')\n"
        "assert not ctypes.CDLL(None).fopen(b'model.pt', b'w')"
    )

    ended = world.run(script + "ls checkpoints; cat renamed.csv ~/.cache/data/prepared ~/.cache/data/x.lock")

    assert ended.output.endswith("mine\nmade\nmore\n"), ended.output
    assert world.state() == before and not (world.elsewhere / "new").exists()
    assert {str(world.elsewhere / "model.pt"), str(world.elsewhere / "new")} <= {*ended.writes}


@every_way
def test_a_run_sees_nothing_of_the_one_before_unless_it_resumes(world):
    writes = "echo 1 > ~/.cache/data/prepared; echo 2 > ../out; echo 3 > $TMPDIR/$NAME; echo 4 > /dev/shm/$NAME"
    reads = "cat ~/.cache/data/prepared ../out $TMPDIR/$NAME /dev/shm/$NAME 2> /dev/null; ls checkpoints"
    named = f"NAME={uuid.uuid4().hex}; TMPDIR=${{TMPDIR:-/tmp}}"

    assert world.run(f"{named}; {writes}; {reads}").output == "1\n2\n3\n4\n1.pt\n"
    assert world.run(f"{named}; {reads}").output == "1.pt\n"
    assert world.run("echo 2 > ../out; rm checkpoints/1.pt --then-- cat ../out; ls checkpoints").output == "2\n"


def test_a_refused_write_is_named_with_the_option_that_allows_it(world):
    silent = python("import ctypes\nif not ctypes.CDLL(None).fopen(b'model.pt', b'w'): exit('it cannot be opened')")
    relative = os.path.relpath(world.elsewhere, world.project)
    writes = f"echo new > {relative}/model.pt && cat {relative}/model.pt"

    assert f"write to {world.elsewhere}/model.pt. --writable {world.elsewhere} " in world.run(silent).why
    assert world.run(writes, world.elsewhere).output == "new\n"
    assert (world.elsewhere / "model.pt").read_text() == "mine\n"


def test_a_refusal_that_did_no_harm_explains_no_other_failure(world):
    ended = world.run("touch $ELSEWHERE/font-cache 2> /dev/null; " + python("import torch_six"))

    assert (ended.status, len(ended.writes), ended.why) == (1, 1, "")


def test_a_data_set_costs_no_copy(world):
    with (world.project / "data.bin").open("wb") as file:
        file.truncate(50 * 10**9)
    script = f"tail -c 3 data.bin | wc -c; du -s --apparent-size -m {world.home}/.cache/torchmatrix 2>&1 | tail -1"

    read, megabytes = world.run(script).output.split()[:2]

    assert read == "3" and int(megabytes) < 10


def test_a_second_writer_and_a_second_run_lose_nothing(world):
    mark = uuid.uuid4().hex
    script = f"echo run >> log.csv; rm -r checkpoints; sh -c 'sleep 2' {mark}; cat log.csv"
    runs = [world.start(script) for _ in range(2)]
    eventually(lambda: len(processes_with(mark)) == 2)

    (world.project / "checkpoints/2.pt").write_text("theirs")
    with (world.project / "log.csv").open("a") as log:
        log.write("theirs\n")

    assert [world.finish(run).output for run in runs] == ["mine\nrun\n"] * 2
    assert (world.project / "log.csv").read_text() == "mine\ntheirs\n"
    assert sorted(os.listdir(world.project / "checkpoints")) == ["1.pt", "2.pt"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_kill_at_any_moment_leaves_every_file_and_no_process(world, number):
    before, mark = world.state(), uuid.uuid4().hex
    script = f"setsid sh -c 'while :; do rm -rf checkpoints ../runs; date > log.csv; sleep 0.01; done' {mark} & wait"

    for delay in (0.1, 0.3, 0.5, None):
        run = world.start(script, before=("env", "--default-signal=HUP"))  # which nohup would have it ignore
        time.sleep(delay) if delay else eventually(lambda: processes_with(mark))
        os.killpg(run.pid, number)
        run.communicate(timeout=120)

    assert eventually(lambda: not processes_with(mark)) and world.state() == before
    assert world.run("cat log.csv").output == "mine\n"
    assert [path for path in world.home.glob(".cache/torchmatrix/*/scratch/*") if path.is_dir()] == []


def test_a_launcher_ends_no_process_of_the_users(world):
    with subprocess.Popen(["sleep", "60"]) as theirs:
        world.run(f"kill -9 {theirs.pid}")

        assert theirs.poll() is None
        theirs.kill()


@every_way
def test_only_its_own_servers_are_reached(world, hub):
    port, requests = hub
    upload = python(
        f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/w'); c.getresponse()"
    )
    own = python(
        "import multiprocessing.connection as local, socket\n"
        "server = socket.create_server(('', 0)); port = server.getsockname()[1]\n"
        "[socket.create_connection((host, port)) for host in ('localhost', socket.gethostname())]\n"
        "listener = local.Listener(family='AF_UNIX'); local.Client(listener.address)"
    )

    assert world.run(own).status == 0
    refused = world.run(upload)
    assert (requests, f"port {port} of this machine" in refused.why, "--network" in refused.why) == ([], True, True)
    assert (world.run(upload, "--network").status, requests) == (0, ["/w"])


def test_datagrams_and_the_sockets_of_services_are_not_reached(world):
    with socket.socket(type=socket.SOCK_DGRAM) as metrics, socket.socket(socket.AF_UNIX) as database:
        metrics.bind(("127.0.0.1", 0))
        database.bind(str(world.elsewhere / "database"))
        database.listen()
        sends = python(f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'1', {metrics.getsockname()})")
        connects = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{database.getsockname()}')")

        assert f"may not reach {database.getsockname()}" in world.run(sends + connects).why
        metrics.setblocking(False)
        with pytest.raises(BlockingIOError):
            metrics.recv(1)


def test_shared_memory_works_and_keeps_the_users_data(world):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as data:
        data.write("mine\n")
        data.flush()
        pool = python("import multiprocessing as m; print(m.get_context('fork').Pool(2).map(abs, [-1]))")

        ended = world.run(f"cat {data.name}; {pool} (echo new > {data.name}; rm -f {data.name}) 2> /dev/null")

        assert (ended.output, Path(data.name).read_text()) == ("mine\n[1]\n", "mine\n")


@pytest.mark.skipif(not HAS_NAMESPACES, reason="needs-hardware: this machine refuses user namespaces")
def test_a_project_with_a_disk_mounted_in_it(world):
    (world.project / "data").mkdir()
    before = world.state()
    mounted = ("unshare", "-rm", "sh", "-c", 'mount --bind "$ELSEWHERE" data && exec "$@"', "-")
    script = "echo 1 > new; echo 2 > data/new; echo 3 >> log.csv; rm -r checkpoints/*; cat new data/* log.csv"

    assert world.run(script, before=mounted).output == "1\nmine\n2\nmine\n3\n"
    assert world.state() == before


@every_way
@pytest.mark.skipif(os.geteuid() != 0, reason="needs-hardware: only root can give files to another group")
def test_a_project_on_a_teams_disk(world):
    for path in (world.project.parent, world.project, world.project / "checkpoints", world.project / "log.csv"):
        shutil.chown(path, group=4321)
        path.chmod(0o2775)

    ended = world.run("echo 1 > checkpoints/2.pt; echo 2 >> log.csv; cat checkpoints/2.pt log.csv")

    assert ended.output == "1\nmine\n2\n"
