"""Turns the OpenAPI file on standard input into one Python function for each route that speaks JSON.

Each function only describes its request, so that the sync and the async library can share it.
"""

import sys
from typing import Any

import yaml  # type: ignore[import-untyped]
from pydantic.alias_generators import to_snake

TYPES = {"string": "str", "integer": "int", "boolean": "bool", "number": "float"}
JSON = ("application/json", "application/x-ndjson")

spec = yaml.safe_load(sys.stdin)


def resolve(node: Any) -> Any:
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return spec["components"][kind][name]


def type_of(schema: Any) -> str:
    schema = resolve(schema)
    if schema["type"] == "array":
        return f"list[{type_of(schema['items'])}]"
    return "datetime" if schema.get("format") == "date-time" else TYPES[schema["type"]]


def model_of(message: Any) -> str | None:
    """Returns the model of a request or a response, "None" if it has no body, and None if its body is not JSON."""
    content = resolve(message).get("content")
    if not content:
        return "None"
    return next((f"models.{content[kind]['schema']['$ref'].split('/')[-1]}" for kind in JSON if kind in content), None)


def function_of(path: str, method: str, operation: Any, shared: list[Any]) -> str:
    successes = [response for status, response in operation["responses"].items() if status.startswith("2")]
    body, result = model_of(operation.get("requestBody", {})), model_of(successes[0]) if successes else None
    if body is None or result is None:
        return ""
    arguments, keywords, query = [], [], []
    for parameter in map(resolve, shared + operation.get("parameters", [])):
        key = parameter["name"]
        name, kind = to_snake(key), type_of(parameter["schema"])
        if parameter["in"] == "path":
            arguments.append(f"{name}: {kind}")
            path = path.replace(f"{{{key}}}", f"{{segment({name})}}")
        elif parameter["in"] == "query":
            keywords.append(f"{name}: {kind}" if parameter.get("required") else f"{name}: {kind} | None = None")
            query.append(f"{key!r}: {name}")
    fields = [repr(method.upper()), f"f{path!r}", result]
    if query:
        fields.append(f"query={{{', '.join(query)}}}")
    if body != "None":
        arguments.append(f"body: {body}")
        fields.append("body=body")
    wrapper = "Stream" if JSON[1] in resolve(successes[0]).get("content", {}) else "Call"
    docstring = f'"""{operation["summary"]}"""'
    signature = ", ".join(arguments + (["*", *keywords] if keywords else []))
    return f"""
def {to_snake(operation["operationId"])}({signature}) -> {wrapper}[{result}]:
    {docstring}
    return {wrapper}({", ".join(fields)})
"""


print(f"# {sys.argv[1]}\n\nfrom datetime import datetime\n")
print("from torpor._call import Call, Stream, segment\nfrom torpor._generated import models")
for path, item in spec["paths"].items():
    for method, operation in item.items():
        if method != "parameters":
            print(function_of(path, method, operation, item.get("parameters", [])))
