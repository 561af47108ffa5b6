"""The value types that the contract's sections share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=False, defer_build=True)


Text = str
Command = str | list[str]
Seconds = Annotated[float, Field(gt=0)]
Bytes = int
Port = Annotated[int, Field(ge=1, le=65535)]
RelativePath = str
Name = str


def argv(command: Command) -> list[str]:
    """A string runs under `sh -c`; a list runs as it is."""
    return ["sh", "-c", command] if isinstance(command, str) else list(command)
