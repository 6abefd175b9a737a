"""The manifests cannot be deployed here, but they can be held to KServe's API and to our command line."""

import re
from pathlib import Path

import kserve.models
import kubernetes.client
import pytest
import typer
import yaml

from onnxruntime_ep_ascend.cli.main import build_app

DEPLOY = Path(__file__).parents[2] / "deploy"


def unknown_fields(value, type_name):
    if item_type := re.fullmatch(r"(?i)list\[(\w+)\]", type_name):
        return [field for item in value for field in unknown_fields(item, item_type[1])]
    if not type_name.startswith("V1"):
        return []
    api = getattr(kserve.models, type_name, None) or getattr(kubernetes.client, type_name)
    types = {key: api.openapi_types[name] for name, key in api.attribute_map.items()}
    return [field for key in value for field in (unknown_fields(value[key], types[key]) if key in types else [key])]


@pytest.mark.parametrize(("name", "device"), [("cpu", "cpu"), ("ascend", "npu")])
def test_a_manifest_uses_known_fields_and_options(name, device):
    manifest = yaml.safe_load((DEPLOY / f"kserve-{name}.yaml").read_text())
    assert unknown_fields(manifest, "V1beta1InferenceService") == []

    predictor = manifest["spec"]["predictor"]
    [container] = predictor["containers"]
    command = typer.main.get_command(build_app(["serve"])).commands["serve"]
    options = command.make_context("serve", container["args"]).params
    assert (options["device"], list(options["name"])) == (device, [manifest["metadata"]["name"]])
    assert options["http_port"] == container["ports"][0]["containerPort"]
    assert options["shutdown_seconds"] < predictor["terminationGracePeriodSeconds"]
