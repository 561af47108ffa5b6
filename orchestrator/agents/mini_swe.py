"""An environment for mini-swe-agent: `environment_class: orchestrator.agents.mini_swe.OrchEnvironment`."""

from contextlib import closing
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel, Field

from orchestrator.api import Environment
from orchestrator.lifecycle.guard import assert_writable

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_UNAME = ("system", "node", "release", "version", "machine")


class OrchEnvironmentConfig(BaseModel):
    id: str | None = Field(default=None, description="Default: the environment of the worktree at `folder`.")
    folder: str = Field(default=".", description="A folder in the repository, on the host.")
    service: str = Field(default="app", description="The service in whose container commands run.")
    cwd: str = Field(default="", description="Where they run. Default: the service's working directory.")
    env: dict[str, str] = Field(default={}, description="More variables for them.")
    timeout: float = Field(default=60, gt=0, description="The seconds that one may take.")
    interpreter: list[str] = Field(default=["bash", "-c"], description="What each is handed to.")


class OrchEnvironment:
    """Runs the agent's commands in an environment that is up already, and leaves it so.

    A command that fails is an observation for the model. A refusal of the guard, or a container that is not running,
    raises `OrchError` and so ends the run.
    """

    def __init__(self, **settings: Any) -> None:
        self.config = OrchEnvironmentConfig(**settings)
        with closing(Environment(self.config.id, folder=self.config.folder)) as found:
            root = assert_writable(cwd=found.worktree.path)
        self.environment = Environment(found.id, folder=root)
        self._uname: dict[str, str] = {}

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        config = self.config
        limit = timeout or config.timeout
        argv = [*config.interpreter, action.get("command", "")]
        if folder := cwd or config.cwd:
            argv = ["sh", "-c", 'cd -- "$0" && exec "$@"', folder, *argv]
        output = self.environment.exec(argv, service=config.service, env=config.env, timeout=limit, guarded=True)
        if output.timed_out:
            return {"output": output.text, "returncode": -1, "exception_info": f"It timed out after {limit:g} s."}
        first, _, submission = output.text.lstrip().partition("\n")
        if first.strip() == SUBMIT and output.exit_code == 0:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": output.text, "returncode": output.exit_code, "exception_info": ""}

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        """The stock prompts describe the machine, which here is the container. No host variable is offered."""
        if not self._uname:
            uname = self.environment.exec("for part in s n r v m; do uname -$part; done", service=self.config.service)
            self._uname = dict(zip(_UNAME, uname.text.splitlines(), strict=False))
        return self.config.model_dump() | self._uname | {"id": self.environment.id} | more

    def serialize(self) -> dict[str, Any]:
        settings = self.config.model_dump(mode="json") | {"id": self.environment.id}
        return {"info": {"config": {"environment": settings, "environment_type": f"{__name__}.{type(self).__name__}"}}}

    def close(self) -> None:
        self.environment.close()
