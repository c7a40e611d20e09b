"""What the code interpreter does beyond the calls that the conformance suite makes."""

import base64
import json
import subprocess
import time

import e2b
import pytest
from e2b_code_interpreter import Sandbox

READ_VARIABLES = {
    "python": "import os; print(os.getenv('SHARED'), os.getenv('OWN', 'unset'))",
    "bash": 'echo "$SHARED ${OWN-unset}"',
    "js": "console.log(process.env.SHARED, process.env.OWN ?? 'unset')",
    "r": "cat(Sys.getenv('SHARED'), Sys.getenv('OWN', 'unset'))",
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(timeout=3600, envs={"SHARED": "é"}) as shared:
        yield shared


def torpor(*args):
    return subprocess.run(["torpor", *args], check=True, capture_output=True, text=True).stdout


def run(sandbox, code, language="python", **options):
    execution = sandbox.run_code(code, language=language, **options)
    assert execution.error is None
    return execution


def printed(sandbox, code, language="python", **options):
    return "".join(run(sandbox, code, language, **options).logs.stdout).strip()


def chart(sandbox, code):
    (result,) = run(sandbox, f"import matplotlib.pyplot as plt\n{code}\nplt.show()").results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    return result.chart


def test_contexts_of_a_new_sandbox(sandbox):
    assert [context.language for context in sandbox.list_code_contexts()] == ["python", "javascript"]


def test_rich_results(sandbox):
    code = "from IPython.display import *; display(HTML('<b>a</b>'), Markdown('*b*'), JSON({'c': 1})); {'d': [1]}"
    html, markdown, shown, main = run(sandbox, code).results
    assert (html.html, markdown.markdown, shown.json) == ("<b>a</b>", "*b*", {"c": 1})
    assert (html.is_main_result, main.is_main_result, main.json) == (False, True, {"d": [1]})
    assert run(sandbox, "[object(), float('nan')]").results[0].formats() == ["text"]
    assert "".join(run(sandbox, "import sys; print('warn', file=sys.stderr)").logs.stderr) == "warn\n"
    assert printed(sandbox, "print('✓' * 300000)") == "✓" * 300000


def test_data_frame(sandbox):
    code = "import numpy, pandas; pandas.DataFrame({'a': numpy.arange(2), 'b': [0.5, None], 'c': ['x', 'y']})"
    (result,) = run(sandbox, code).results
    assert result.data == {"a": [0, 1], "b": [0.5, None], "c": ["x", "y"]}
    assert "<table" in result.html


def test_charts(sandbox):
    line = chart(sandbox, "plt.plot([1, 2], [3, 4], label='v'); plt.title('Speed'); plt.xlabel('Time (s)')")
    assert (line.type, line.title, line.x_label, line.x_unit) == ("line", "Speed", "Time (s)", "s")
    assert [(series.label, series.points) for series in line.elements] == [("v", [(1, 3), (2, 4)])]

    code = """
import datetime
_, axes = plt.subplots(1, 5)
axes[0].barh(['a', 'b'], [5, 6], label='g')
axes[1].pie([1, 3], labels=['small', 'large'])
axes[2].scatter([datetime.date(2026, 1, 2)], ['high'])
axes[3].boxplot([[1, 2, 3, 4, 100], [5, 5, 5]], labels=['wide', 'flat'])
axes[4].imshow([[1]])
"""
    bars, pie, scatter, box, image = chart(sandbox, code).elements
    assert [(bar.label, bar.group, bar.value) for bar in bars.elements] == [("a", "g", 5), ("b", "g", 6)]
    assert [(part.label, part.angle) for part in pie.elements] == [("small", 90), ("large", 270)]
    assert (scatter.x_scale, scatter.elements[0].points) == ("datetime", [("2026-01-02T00:00:00+00:00", "high")])
    boxes = [(b.label, b.min, b.first_quartile, b.median, b.third_quartile, b.max, b.outliers) for b in box.elements]
    assert boxes == [("wide", 1, 2, 3, 4, 4, [100]), ("flat", 5, 5, 5, 5, 5, [])]
    assert image.type == "unknown"


def test_chart_numbers_are_round(sandbox):
    assert [part.angle for part in chart(sandbox, "plt.pie([10, 20, 30, 40])").elements] == [36, 72, 108, 144]
    line = chart(sandbox, "plt.plot([0, 0.1 + 0.2], [1, 1234567890123456])")
    assert line.elements[0].points == [(0, 1), (0.3, 1234567890123456)]
    assert 0.15 in line.x_ticks


def test_libraries(sandbox):
    code = """
import io, aiohttp, bs4, cv2, numpy, pandas, plotly.express, requests, scipy.stats, seaborn, sympy
from sklearn.linear_model import LinearRegression
table = pandas.DataFrame({'x': [1, 2, 3], 'y': [2, 4, 6]})
table.to_excel(sheet := io.BytesIO())
seaborn.barplot(table, x='x', y='y')
plotly.express.line(table).show()
print(round(LinearRegression().fit(table[['x']], table.y).coef_[0]), pandas.read_excel(sheet).y.sum(),
      scipy.stats.norm.cdf(0), sympy.expand('(x + 1)**2'), bs4.BeautifulSoup('<b>hi', 'html.parser').b.text,
      cv2.resize(numpy.zeros((4, 4), 'uint8'), (2, 2)).shape)
"""
    execution = run(sandbox, code)
    assert "".join(execution.logs.stdout) == "2 12 0.5 x**2 + 2*x + 1 hi (2, 2)\n"
    assert any("application/vnd.plotly.v1+json" in (result.extra or {}) for result in execution.results)
    assert execution.results[-1].png


def test_saved_image_is_a_result(sandbox):
    code = "import io, PIL.Image; a = PIL.Image.new('RGB', (2, 2)); a.save(io.BytesIO(), 'png'); a.save('a.png')"
    (result,) = run(sandbox, code).results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    assert sandbox.files.exists("a.png")


def test_r(sandbox):
    run(sandbox, "kept <- c(1, 2, 3)", "r")
    assert printed(sandbox, "print(sum(kept))", "r") == "[1] 6"
    assert base64.b64decode(run(sandbox, "plot(kept)", "r").results[0].png).startswith(b"\x89PNG")
    assert "on purpose" in sandbox.run_code("stop('on purpose')", language="r").error.value


def test_bash(sandbox):
    run(sandbox, "kept=7; cd /tmp", "bash")
    assert printed(sandbox, "echo $kept $PWD", "bash") == "7 /tmp"
    assert sandbox.run_code("(exit 3)", language="bash").error.value == "3"


def test_javascript(sandbox):
    assert run(sandbox, "const n = 1; n", "js").text == "1"
    assert run(sandbox, "const n = await Promise.resolve(2); ({ n })", "js").results[0].json == {"n": 2}
    sandbox.files.write("own.mjs", "export default 'own'")
    code = "import path, { sep as s } from 'node:path'; path.join(s, (await import('./own.mjs')).default)"
    assert run(sandbox, code, "js").text == run(sandbox, "require('path').resolve('/own')", "js").text == "/own"
    assert run(sandbox, "console.error('warn')", "js").logs.stderr == ["warn\n"]
    for code, name in (
        ("null.x", "TypeError"),
        ("await Promise.reject(new RangeError())", "RangeError"),
        ("(", "SyntaxError"),
    ):
        assert sandbox.run_code(code, language="js").error.name == name
    assert run(sandbox, "enum E { A = 4 }; const twice = (x: number): number => 2 * x; twice(E.A)", "ts").text == "8"


@pytest.mark.parametrize("language", READ_VARIABLES)
def test_variables_of_one_cell(sandbox, language):
    assert printed(sandbox, READ_VARIABLES[language], language, envs={"OWN": "a'b \"$c!"}) == "é a'b \"$c!"
    assert printed(sandbox, READ_VARIABLES[language], language) == "é unset"


@pytest.mark.parametrize(
    ("language", "endless", "show"),
    [
        ("python", "while True: pass", "print(mark)"),
        ("bash", "sleep 600", "echo $mark"),
        ("js", "for (;;) {}", "console.log(mark)"),
        ("js", "await new Promise(() => {})", "console.log(mark)"),
    ],
)
def test_timeout_interrupts_and_keeps_variables(sandbox, language, endless, show):
    run(sandbox, "mark=5", language)
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code(endless, language=language, timeout=1)
    assert printed(sandbox, show, language) == "5"


def test_an_abandoned_promise_may_be_collected(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("await new Promise(() => {})", language="js", timeout=1)
    collect = "require('v8').setFlagsFromString('--expose-gc'); require('vm').runInNewContext('gc')(); 1"
    assert run(sandbox, collect, "js").text == "1"


def test_unknown_language(sandbox):
    with pytest.raises(e2b.SandboxException, match=r"400.*'java' is not supported.*python"):
        sandbox.run_code("1", language="java")


def test_finds_what_the_user_installs(sandbox):
    sandbox.commands.run('site=$(python3 -m site --user-site); mkdir -p "$site"; echo "n = 3" > "$site/late.py"')
    assert run(sandbox, "import late; late.n").text == "3"


def test_forks_are_reseeded(sandbox):
    draws = {
        "python": "import random, ssl, numpy; print(random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex())",
        "r": "cat(sample(1e9, 1))",
        "bash": "echo $RANDOM$RANDOM$RANDOM $E2B_SANDBOX_ID",
        "js": "console.log(Math.random(), crypto.randomUUID(), require('crypto').randomBytes(8).toString('hex'))",
    }
    for language, code in draws.items():
        run(sandbox, code, language)
    forks = sandbox.fork(count=2)
    values = [printed(copy, code, language).split() for copy in (sandbox, *forks) for language, code in draws.items()]
    assert [len(some) for some in values] == 3 * [3, 1, 2, 3], str(values)
    values = [value for some in values for value in some]
    assert len(set(values)) == len(values)
    for fork in forks:
        fork.kill()


def test_sleeps_and_keeps_variables(sandbox):
    for language in READ_VARIABLES:
        run(sandbox, "slept=9", language)
    torpor("update", sandbox.sandbox_id, "--auto-pause", "1s", "--hibernate-after", "2s")
    deadline = time.monotonic() + 120
    while json.loads(torpor("inspect", sandbox.sandbox_id, "--json"))["state"] != "hibernated":
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert run(sandbox, "slept").text == run(sandbox, "slept", "js").text == "9"
    assert printed(sandbox, "echo $slept", "bash") == "9"


def test_dead_kernel_is_replaced(sandbox):
    assert sandbox.run_code("import os; os._exit(1)").error.name == "KernelDied"
    assert run(sandbox, "1 + 1").text == "2"
    pid = run(sandbox, "process.pid", "js").text
    sandbox.commands.run(f"kill -9 {pid}; while [ -e /proc/{pid}/fd/0 ]; do sleep 0.1; done", user="root")
    assert sandbox.run_code("1", language="js").error.name == "KernelDied"
    assert run(sandbox, "1 + 1", "js").text == "2"


def test_starts_after_a_boot_from_disk(sandbox):
    sandbox.pause(mode="filesystem")
    assert printed(sandbox.connect(), READ_VARIABLES["python"]) == "é unset"
