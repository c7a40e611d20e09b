"""Turns Jupyter's messages into the lines of E2B's protocol."""

import re
import time
from typing import Any

Output = dict[str, Any]

DATA_TYPE = "application/vnd.torpor.data+json"
CHART_TYPE = "application/vnd.torpor.chart+json"

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    DATA_TYPE: "data",
    CHART_TYPE: "chart",
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def error(name: str, value: str, traceback: str = "") -> Output:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def translate(kind: str, content: dict[str, Any]) -> Output | None:
    match kind:
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "execute_result" | "display_data" | "update_display_data":
            return _result(content["data"], is_main=kind == "execute_result")
        case "error":
            # The bash kernel gives no name, and the exit code as the value.
            return error(
                content["ename"] or "ExitError", content["evalue"], _COLOUR.sub("", "\n".join(content["traceback"]))
            )
    return None


def _result(formats: dict[str, Any], is_main: bool) -> Output:
    result = {_FIELDS[mime]: value for mime, value in formats.items() if mime in _FIELDS}
    if extra := {mime: value for mime, value in formats.items() if mime not in _FIELDS}:
        result["extra"] = extra
    # Programs written for E2B expect a string's text without its quotes.
    text = result.get("text", "")
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        result["text"] = text[1:-1]
    return {"type": "result", "is_main_result": is_main, **result}
