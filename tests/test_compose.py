"""docker-compose.yml, as far as it can be checked without a Docker engine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml

from tests.servers import KAFKA_IMAGE, REDIS_IMAGE
from tests.stream.harness import PLAYCAST, Deployment, Worker

FILE = Path(__file__).parents[1] / "docker-compose.yml"
SERVICES = yaml.safe_load(FILE.read_text())["services"]


def compose_command():
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not subprocess.call([*plugin, "version"]):
        return plugin
    assert not os.environ.get("CI"), "CI must install Docker Compose"
    pytest.skip("run `sudo apt-get install docker-compose` to validate the file")


def natively(service, variables):
    """A service's variables, with defaults filled in and this machine's addresses."""
    own = SERVICES[service]["environment"]
    defaults = {name: re.sub(r"\$\{\w+:-(.*)\}", r"\1", value) for name, value in own.items()}
    return os.environ | defaults | variables | {"PLAYCAST_HTTP_HOST": "127.0.0.1"}


def is_healthy(worker):
    check = SERVICES["worker"]["healthcheck"]["test"]
    port = SERVICES["worker"]["environment"]["PLAYCAST_HTTP_PORT"]
    _, *arguments = shlex.split(check.replace(port, str(worker.port)))
    return not subprocess.run([sys.executable, *arguments], capture_output=True).returncode


def test_compose_accepts_the_file():
    subprocess.run([*compose_command(), "--file", FILE, "config", "--quiet"], check=True)


def test_every_published_port_is_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_the_servers_are_those_that_the_tests_use_and_redis_keeps_everything():
    assert (SERVICES["kafka"]["image"], SERVICES["redis"]["image"]) == (KAFKA_IMAGE, REDIS_IMAGE)
    assert "--appendonly yes --maxmemory-policy noeviction" in SERVICES["redis"]["command"]


def test_its_commands_run_in_order_give_live_scores(services, tmp_path):
    needs = {name: service.get("depends_on", {}) for name, service in SERVICES.items()}
    ours = [name for name in TopologicalSorter(needs).static_order() if "build" in SERVICES[name]]
    with Deployment(services, tmp_path / "model", tmp_path) as game:
        for name in ours:
            command = [PLAYCAST, *shlex.split(SERVICES[name]["command"])]
            process = Worker(command, natively(name, services), tmp_path / f"{name}.log")
            game.workers.append(process)
            if name == "worker":
                game.wait(lambda worker=process: is_healthy(worker), "the health check to pass")
            elif name != "feed":
                assert process.wait() == 0, process.log
        game.wait(lambda: game.records("churn"), "the feed's first scores")
