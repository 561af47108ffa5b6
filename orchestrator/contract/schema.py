"""The contract's JSON Schema, for editors."""

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from orchestrator.contract.model import Contract
from orchestrator.contract.values import SCALAR
from orchestrator.core.records import Json

DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class _Generator(GenerateJsonSchema):
    """orch reads scalars as text, so wherever it wants one, an editor's YAML parser may have made another of it."""

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        return super().str_schema(schema) | {"title": "text", "type": SCALAR}

    def int_schema(self, schema: core_schema.IntSchema) -> Json:
        return super().int_schema(schema) | {"title": "number", "type": ["integer", "string"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> Json:
        return super().float_schema(schema) | {"title": "number", "type": ["number", "string"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> Json:
        return {"title": "boolean", "type": ["boolean", "string", "integer"]}

    def dict_schema(self, schema: core_schema.DictSchema) -> Json:
        """pydantic would drop the values' title, which names their type."""
        values = self.generate_inner(schema["values_schema"])
        return super().dict_schema(schema) | {"additionalProperties": values or True}

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        return super().model_schema(schema) | {"patternProperties": {"^x-": {}}}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def contract_schema() -> Json:
    schema = Contract.model_json_schema(schema_generator=_Generator)
    schema["required"].remove("app")
    return DIALECT | schema | {"anyOf": [{"required": ["app"]}, {"required": ["compose"]}]}
