import io

import pytest
from support.trees import engine

from orchestrator.plan.dockerfile import labelled

pytestmark = pytest.mark.engine

LABELS = {"test.path": """/it's a "$HOME" \\ é""", "test.kind": "build"}
STAGES = "FROM scratch AS First\r\nENV STAGE=first\r\n\r\n# Next\r\nFROM scratch AS last\r\nENV STAGE=last \\\r\n"


@pytest.mark.parametrize(("target", "stage"), [(None, "last"), ("first", "first")])
def test_the_stage_that_is_built_gets_the_labels_as_they_are(target, stage):
    with engine() as api:
        text = io.BytesIO(labelled(STAGES, target, LABELS).encode())
        messages = list(api.build(fileobj=text, target=target, nocache=True, forcerm=True, decode=True))
        made = [message["aux"]["ID"] for message in messages if "aux" in message]
        try:
            assert not [message for message in messages if "error" in message]
            config = api.inspect_image(made[-1])["Config"]
        finally:
            for image in made:
                api.remove_image(image)
    assert config["Labels"] == LABELS
    assert f"STAGE={stage}" in config["Env"]
