"""Run a Dockerfile's instructions on this machine, for want of a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template


class LocalImage:
    """The result of building the Dockerfile in `context`, with `PREFIX` set to `prefix`.

    The base image is replaced by this machine's Python of the same version.
    """

    def __init__(self, context, prefix):
        self.context, self.prefix = context, prefix
        self.arguments, self.environment = {}, {}
        self.working_directory, self.user_id, self.group_id = prefix, 0, 0
        text = re.sub(r"(?m)^\s*#.*\n", "", (context / "Dockerfile").read_text(encoding="utf-8"))
        for line in filter(None, text.replace("\\\n", "").splitlines()):
            self._apply_instruction(*line.split(maxsplit=1))

    def start_process(self, command, environment=None, **options):
        """Start `command` as the image's user, in its working directory and environment."""
        return subprocess.Popen(
            command,
            cwd=self.working_directory,
            env=self.environment | (environment or {}),
            user=self.user_id,
            group=self.group_id,
            extra_groups=[],
            **options,
        )

    def _apply_instruction(self, instruction, text):
        variables = self.arguments | self.environment
        words = [Template(word).substitute(variables) for word in shlex.split(text)]
        match instruction:
            case "FROM":
                self._link_python(re.fullmatch(r"python:([\d.]+)-slim", text)[1])
            case "ARG":
                name, self.default_prefix = text.split("=")
                assert name == "PREFIX"
                self.arguments[name] = str(self.prefix)
            case "ENV":
                self.environment |= dict(word.split("=", 1) for word in words)
            case "WORKDIR":
                self.working_directory = Path(*words)
                assert self.working_directory.is_relative_to(self.prefix)
                self.working_directory.mkdir(parents=True, exist_ok=True)
            case "COPY":
                self._copy_sources(words[:-1], self.working_directory / words[-1])
            case "USER":
                self.user_id, self.group_id = map(int, text.split(":"))
            case "RUN":
                # Installing needs this machine's settings for its package index.
                inherited = {} if self.user_id else dict(os.environ)
                process = self.start_process(["/bin/sh", "-c", text], inherited | variables)
                assert process.wait() == 0, text
            case "ENTRYPOINT":
                self.entrypoint = json.loads(text)
            case _:
                assert instruction in ("EXPOSE", "CMD"), f"{instruction} is not supported."

    def _link_python(self, version):
        command = [f"python{version}", "-c", "import sys; print(sys.executable, end='')"]
        directory = self.prefix / "base"
        directory.mkdir()
        (directory / "python").symlink_to(
            Path(os.fsdecode(subprocess.check_output(command))).resolve()
        )
        self.environment = {"PATH": f"{directory}:/usr/bin:/bin", "HOME": "/"}

    def _copy_sources(self, sources, destination):
        ignore_rules = (self.context / ".dockerignore").read_text(encoding="utf-8").split()
        for source in sources:
            assert f"!{source}" in ignore_rules, f".dockerignore excludes {source}."
            if (path := self.context / source).is_dir():
                shutil.copytree(path, destination, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, destination)
