#!/usr/bin/env python3
"""Holds the inventories of the examples, the tests and the manual against docs/inventory.schema.json.

`scripts/lint` runs it. src/commands/docs/schema.rs holds the schema's keys to the code's.
"""

import json
import re
import unittest
from pathlib import Path

import yaml
from jsonschema import Draft7Validator

ROOT = Path(__file__).resolve().parent.parent
SCHEMA = json.loads((ROOT / "docs/inventory.schema.json").read_text())


class Loader(yaml.SafeLoader):
    """Reads Ansible's tags as an editor does."""


for tag in ("!vault", "!unsafe"):
    Loader.add_constructor(tag, Loader.construct_scalar)


def faults(text):
    errors = Draft7Validator(SCHEMA).iter_errors(yaml.load(text, Loader))
    return [f"{error.json_path}: {error.message}" for error in errors]


class Schema(unittest.TestCase):
    def assert_valid(self, texts):
        self.assertTrue(texts)
        self.assertEqual({name: found for name, text in texts.items() if (found := faults(text))}, {})

    def test_it_is_a_schema(self):
        self.assertEqual(list(Draft7Validator(Draft7Validator.META_SCHEMA).iter_errors(SCHEMA)), [])

    def test_every_inventory_is_valid(self):
        for folder in ("inventory", "tests/inputs/inventory"):
            self.assert_valid({path.name: path.read_text() for path in (ROOT / folder).glob("*.yaml")})

    def test_every_snippet_of_the_manual_is_valid(self):
        pages = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
        self.assert_valid({text: text for text in re.findall(r"(?ms)^```yaml\n(.*?)^```", pages)})

    def test_any_key_may_be_a_template_or_encrypted(self):
        values = ['"{{ other }}"', '!vault "$ANSIBLE_VAULT;1.1;AES256\\n3031"']
        texts = [f"{key}: {value}" for key in SCHEMA["definitions"]["variables"]["properties"] for value in values]
        self.assert_valid({text: text for text in texts})

    def test_mistakes_are_found_wherever_variables_stand(self):
        places = ["%s", "all: {vars: {%s}}", "all: {hosts: {localhost: {%s}}}", "all: {children: {a: {vars: {%s}}}}"]
        for mistake in [
            "os_compute_nodes_number: many",
            "os_ipsec: maybe",
            "os_subnet_range: 10.0.0.0",
            "os_load_balancer: HAProxy",
            "os_root_volume: {type: fast}",
            "os_control_plane: {skip: [1]}",
            "os_compute_pools: [{name: infra, count: 1, flavour: small}]",
            "os_compute: {taints: [dedicated]}",
            "os_hooks: [{before: lunch, run: eat}]",
            "nova: {keystone: {password: written-out}}",
        ]:
            for place in places:
                self.assertTrue(faults(place % mistake), place % mistake)


if __name__ == "__main__":
    unittest.main()
