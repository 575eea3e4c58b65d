"""Many live ScienceWorld episodes in a few JVMs, each exactly as if it were alone.

Two statics are all that playing one episode can change for another: Scala's random generator and the counter of
object ids. Each world therefore owns a generator and a count, and they are swapped in before it runs.
"""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from wmaudit.errors import InfrastructureError, UserError, first_line, import_extra

JVM_GB = 0.4
WORLDS_PER_JVM = 128
WORLDS_THAT_FILL_A_CORE = 8
CALL_TIMEOUT_S = 300

_JVM_OPTIONS = [
    # The simulator iterates over hash sets of objects, so its text varies unless their hashes are constant.
    "-XX:+UnlockExperimentalVMOptions",
    "-XX:hashCode=2",
    "-Duser.language=en",
    "-Duser.country=US",
    "-Xmx256m",
    "-XX:+UseSerialGC",
    # The simulator would catch this error, and score it as the agent's loss.
    "-XX:+ExitOnOutOfMemoryError",
    # py4j reads its port from standard output, so no warning may come before it.
    "-XX:-UsePerfData",
    "-XX:+DisplayVMOutputToStderr",
]

# py4j logs a traceback for each failed call, partly through the root logger. We report the failure ourselves.
logging.getLogger("py4j").propagate = False
logging.getLogger().addFilter(lambda record: record.module != "java_gateway")


class Response(NamedTuple):
    observation: str
    score: int
    completed: bool
    moves: int


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java"):
        return str(Path(java).absolute())
    raise UserError("ScienceWorld needs Java, which is not on PATH; install it (apt install default-jre-headless)")


@dataclass(eq=False)
class _Statics:
    random: Any
    id_count: int = 0


class Jvm:
    """One Java process, which serves one call at a time. It exits by itself if our process dies."""

    def __init__(self, java: str, jar: str) -> None:
        from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

        with TemporaryFile() as errors:
            try:
                # Without the token, any user of the machine could run code as us through the gateway's port.
                port, token, self.process = launch_gateway(
                    classpath=jar,
                    # The simulator reads its table of object types from here, and writes one if there is none.
                    cwd=Path(jar).parent,
                    java_path=java,
                    javaopts=_JVM_OPTIONS,
                    redirect_stderr=errors,
                    enable_auth=True,
                    die_on_exit=True,
                    create_new_process_group=True,
                    return_proc=True,
                )
            except (OSError, ValueError) as error:
                errors.seek(0)
                cause = " ".join(errors.read(300).decode(errors="replace").split()) or "it said nothing"
                raise InfrastructureError(f"{java} did not start ({cause}); check `java -version`") from error
        parameters = GatewayParameters(port=port, auth_token=token, read_timeout=CALL_TIMEOUT_S)
        self._gateway = JavaGateway(gateway_parameters=parameters)
        self._lock = threading.Lock()
        self._current: _Statics | None = None
        self._settled_rooms: set[str] = set()
        self.spare_interfaces: list[Any] = []
        self.worlds: set[World] = set()
        with self.running():
            view = self._gateway.jvm
            if view.java.lang.Object().hashCode() != 1:
                self.close()
                raise UserError(f"ScienceWorld is not deterministic on {java}; use a HotSpot JVM such as OpenJDK")
            view.java.lang.System.setOut(view.java.io.PrintStream(os.devnull))
            self.new_interface = view.scienceworld.runtime.pythonapi.PythonInterface
            self._path_finder = _scala_object(view.scienceworld.goldagent, "PathFinder")
            self.join = view.java.lang.String.join
            self._new_random = view.java.util.Random
            self._random = _scala_object(view.scala.util, "Random")
            self._generator_field = self._random.getClass().getSuperclass().getDeclaredField("self")
            self._generator_field.setAccessible(True)
            self._ids = _scala_object(view.util, "UniqueIdentifier")

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @contextmanager
    def running(self) -> Iterator[None]:
        from py4j.protocol import Py4JError

        with self._lock:
            if not self.alive:
                raise InfrastructureError("the ScienceWorld JVM has died")
            try:
                yield
            except Py4JError as error:
                self.close()
                raise InfrastructureError(f"the ScienceWorld JVM failed: {first_line(error)}") from error

    def swap_in(self, statics: _Statics | None = None) -> _Statics:
        """Make these statics current, or throwaway ones by default. Call it while `running`."""
        statics = statics or _Statics(self._new_random(0))
        if statics is not self._current:
            if self._current:
                self._current.id_count = self._ids.count()
            self._generator_field.set(self._random, statics.random)
            getattr(self._ids, "count_$eq")(statics.id_count)
            self._current = statics
        return statics

    def settle_routes(self, interface: Any) -> bool:
        """Redraw from a fixed seed any new search route, and say whether there was one. Call it while `running`.

        The gold agent draws one route through the house for each room, slowly, and keeps it for the JVM's life. Left
        alone, a gold path would depend on which task first needed the route.
        """
        routes = self._path_finder.precomputedExhaustivePaths()
        rooms = set(filter(None, routes.keySet().mkString("\n").split("\n"))) - self._settled_rooms
        for room in rooms:
            routes.remove(room)
            self.swap_in()
            interface.load("boil", 0, "", False)
            house = interface.agentInterface().get()
            self._path_finder.createActionSequenceSearchPatternPrecomputed(house.universe(), house.agent(), room)
        self._settled_rooms |= rooms
        return bool(rooms)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        # py4j would otherwise try to tell the dead JVM of each object that Python collects.
        self._gateway._gateway_client.is_connected = False
        self._gateway.close()


class World:
    """One episode's simulator."""

    def __init__(self, jvm: Jvm) -> None:
        self._jvm = jvm
        self._interface: Any = None

    def load(self, name: str, variation: int, gold_path: bool = False) -> None:
        jvm = self._jvm
        with jvm.running():
            self._statics = jvm.swap_in()
            self._interface = jvm.spare_interfaces.pop() if jvm.spare_interfaces else jvm.new_interface()
            error = self._interface.load(name, variation, "", gold_path)
            while gold_path and jvm.settle_routes(self._interface):
                self._statics = jvm.swap_in()
                error = self._interface.load(name, variation, "", gold_path)
            self.goal: str = self._interface.getTaskDescription()
            self.gold_path: list[str] = self._strings(self._interface.getGoldActionSequence()) if gold_path else []
            # It holds every variation of every task, nearly all of a world's memory, and only loading needs it.
            getattr(self._interface, "taskMaker_$eq")(None)
        if error:
            raise InfrastructureError(f"ScienceWorld cannot load {name}/{variation}: {error}")

    def step(self, command: str) -> Response:
        interface = self._interface
        with self._jvm.running():
            self._jvm.swap_in(self._statics)
            observation = interface.step(command)
            score = round(100 * interface.getScore())
            return Response(observation, score, interface.getCompleted(), interface.getNumMoves())

    def valid_actions(self) -> list[str]:
        with self._jvm.running():
            # Naming look-alike objects draws random numbers, and asking for the list must not change the episode.
            self._jvm.swap_in()
            return sorted(set(self._strings(self._interface.getValidActionObjectCombinations())))

    def close(self) -> None:
        self._jvm.worlds.discard(self)
        if self._interface:
            self._jvm.spare_interfaces.append(self._interface)
            self._interface = None

    def _strings(self, java_list: Any) -> list[str]:
        # One round trip, where iterating would take one for each element.
        return list(filter(None, self._jvm.join("\n", java_list).split("\n")))


class Pool:
    """JVMs that start when they are needed, are reused, and are replaced when they die."""

    def __init__(self, memory_gb: float) -> None:
        self._jar = import_extra("scienceworld.constants", "scienceworld").JAR_PATH
        self._java = find_java()
        self._size = int(memory_gb / JVM_GB + 1e-9)
        self.capacity = self._size * WORLDS_PER_JVM
        self.jvms: list[Jvm] = []
        self._closed = False
        self._lock = threading.Lock()

    def open(self, name: str, variation: int, gold_path: bool = False) -> World:
        with self._lock:
            if self._closed:
                raise InfrastructureError("ScienceWorld has been closed")
            self.jvms = [jvm for jvm in self.jvms if jvm.alive]
            crowded = WORLDS_THAT_FILL_A_CORE if len(self.jvms) < (os.cpu_count() or 1) else WORLDS_PER_JVM
            if len(self.jvms) < self._size and all(len(jvm.worlds) >= crowded for jvm in self.jvms):
                self.jvms.append(Jvm(self._java, self._jar))
            jvm = min(self.jvms, key=lambda jvm: len(jvm.worlds))
            world = World(jvm)
            jvm.worlds.add(world)
        try:
            world.load(name, variation, gold_path)
        except BaseException:
            world.close()
            raise
        return world

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self.jvms:
                self.jvms.pop().close()


def _scala_object(package: Any, name: str) -> Any:
    return getattr(getattr(package, f"{name}$"), "MODULE$")
