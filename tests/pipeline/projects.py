"""Running commands in a temporary project."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


class Project:
    def __init__(self, folder, library=None):
        self.folder = folder
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(library or ""),
            "DVC_NO_ANALYTICS": "1",
            "HF_HUB_OFFLINE": "1",
            **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
        }

    def __truediv__(self, name):
        return self.folder / name

    def start(self, command):
        return subprocess.Popen(
            command.replace("pdml ", "python -c 'import pdml.cli; pdml.cli.main()' "),
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, command, fails=False):
        process = self.start(command)
        output = process.communicate(timeout=600)[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def json(self, name):
        return json.loads((self / name).read_text())

    def stale(self):
        self.run("dvc repro download")
        return set(json.loads(self.run("dvc status --json"))) - {"download"}


def ran(output):
    """The stages that DVC ran."""
    return re.findall(r"Running stage '(\w+)'", output)
