import e2b
import pytest


def test_run_code(interpreter):
    lines = []
    # The kernel flushes on a timer, which could come between print's write of the text and that of its end.
    code = r"import os; kept = 41; print(os.environ['FROM_CREATE'] + '\n', end='')"
    first = interpreter.run_code(code, on_stdout=lines.append)
    assert (first.logs.stdout, first.results, first.error) == (["é 1\n"], [], None)
    assert [message.line for message in lines] == ["é 1\n"]
    second = interpreter.run_code("kept + 1")
    assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
    error = interpreter.run_code("1 / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in error.traceback


def test_contexts(interpreter, folder):
    context = interpreter.create_code_context(cwd=folder)
    assert (context.language, context.cwd) == ("python", folder)
    assert context in interpreter.list_code_contexts()
    assert interpreter.run_code("import os; os.getcwd()", context=context).text == folder
    interpreter.restart_code_context(context)
    assert interpreter.run_code("os", context=context).error.name == "NameError"
    interpreter.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        interpreter.run_code("1", context=context)
