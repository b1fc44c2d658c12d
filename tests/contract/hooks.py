"""What Schemathesis cannot learn from the document. It runs in the folder of the test's daemon."""

import json
import re
from pathlib import Path

import schemathesis
from schemathesis.auths import AuthContext, set_on_case
from schemathesis.openapi.checks import AllowHeaderMismatch, RejectedPositiveData

REQUESTS = json.loads(Path("requests.json").read_text())
# Schemathesis knows only the methods of OpenAPI 3.1.
STAND_INS = {"LOCK": "put", "UNLOCK": "patch"}
# What the other cases of an operation start from, so that one fault at a time is tried.
STARTS = {
    "name": "app",
    "stack": "app",
    "id": 1,
    "repository": "infra",
    "x-gitlab-event": "Push Hook",
    "cursor": "OTk5",
}
BODY_STARTS = {"serial": 1, "until": "2999-01-01T00:00:00Z", "expires_at": "2999-01-01T00:00:00Z"}
# The rules that the schemas do not state. A valid request may be refused for these alone.
BEYOND_SCHEMAS = [
    "`cursor` must be the `next` of an earlier answer",
    "would end in the past|must be in the future",
    "`for` (must be a duration|is too long)",  # The grammar of durations.
    "is not the address of|is not a managed resource",
    "^give at most one of",
    # JSON Schema takes 1.0 for an integer, and has no largest.
    "serial: (invalid number|number too large)",
    "cannot use the state",
    "holds a NUL character",
    "^the body is neither",  # The forms of the clouds' events.
    "`addresses` or `record`, not both",
]


def name_of(operation):
    return operation.definition.raw["operationId"]


def note(file, name):
    with open(file, "a") as lines:
        print(name, file=lines)


def give_starts(operation):
    for parameter in operation.get("parameters", []):
        if parameter["name"] in STARTS:
            parameter["schema"]["default"] = STARTS[parameter["name"]]
    for body in operation.get("requestBody", {}).get("content", {}).values():
        for name, schema in body["schema"].get("properties", {}).items():
            if name in BODY_STARTS:
                schema["default"] = BODY_STARTS[name]


@schemathesis.hook
def before_load_schema(context, document):
    for operations in document["paths"].values():
        for method, operation in operations.pop("x-oai-additionalOperations", {}).items():
            operations[STAND_INS[method]] = operation | {"x-method": method}
        for method, operation in list(operations.items()):
            if "text/event-stream" in operation["responses"].get("200", {}).get("content", {}):
                del operations[method]  # Its answer never ends.
            elif operation["operationId"] != "getOpenApi":  # Schemathesis only loads that.
                note("described.txt", operation["operationId"])
                give_starts(operation)


@schemathesis.hook
def after_load_schema(context, schema):
    schema.validate()


@schemathesis.hook
def before_add_examples(context, examples):
    operation = context.operation
    plain = {"path": {"name": "app"}} if "{name}" in operation.path else {}
    own = [
        operation.Case(
            path_parameters=request.get("path"),
            query=request.get("query"),
            headers=request.get("headers"),
            **({"body": request["body"]} if "body" in request else {}),
        )
        for request in REQUESTS.get(name_of(operation), [plain])
    ]
    # Schemathesis gives the credentials only to the cases that it makes.
    for case in own:
        set_on_case(case, AuthContext(operation=operation, app=None), None)
    examples[:0] = own


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.method.lower() == case.operation.method.lower():
        case.method = case.operation.definition.raw.get("x-method", case.method)


@schemathesis.hook
def after_call(context, case, response):
    # An empty list proves nothing about the schema of its items.
    if response.status_code < 300 and b'"items":[]' not in response.content[:12]:
        note("succeeded.txt", name_of(case.operation))


@schemathesis.hook
def filter_failure(context, failure, case, response):
    if isinstance(failure, RejectedPositiveData):
        return not any(re.search(rule, response.json()["detail"]) for rule in BEYOND_SCHEMAS)
    if isinstance(failure, AllowHeaderMismatch):
        surplus = sorted(failure.undocumented_methods)
        stand_ins = {STAND_INS.get(method) for method in surplus}
        return stand_ins != {method.lower() for method in failure.missing_methods}
    return True
