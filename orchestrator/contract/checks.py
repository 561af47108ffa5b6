"""The contract's checks."""

from pydantic import Field

from orchestrator.contract.values import Section, Text


class Check(Section):
    name: Text = Field(description="Its name in the receipt.")
