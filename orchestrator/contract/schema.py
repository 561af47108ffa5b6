"""The contract's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from orchestrator.contract.model import Contract
from orchestrator.contract.values import SCALAR


class _Generator(GenerateJsonSchema):
    """orch reads scalars as text, so wherever it wants one, an editor's YAML parser may have made another of it."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {**super().str_schema(schema), "title": "text", "type": SCALAR}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {**super().int_schema(schema), "title": "number", "type": ["integer", "string"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {**super().float_schema(schema), "title": "number", "type": ["number", "string"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"title": "boolean", "type": ["boolean", "string", "integer"]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return {**super().model_schema(schema), "patternProperties": {"^x-": {}}}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def contract_schema() -> dict[str, Any]:
    schema = Contract.model_json_schema(schema_generator=_Generator)
    schema["required"].remove("app")
    return {"$schema": _Generator.schema_dialect, **schema, "anyOf": [{"required": ["app"]}, {"required": ["compose"]}]}
