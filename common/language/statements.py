"""A task in the words that a model reads. It needs no torch."""

from common.bus.messages import Question, StdioTest, Task
from common.language import answers

# The reply is opened for the model, so that its first token is code and the closing fence ends it.
OPENING = "```python\n"


def statement(task: Task) -> str:
    """The task's text and its visible tests. Hidden tests and the reference never reach the prompt."""
    text = task.prompt.strip()
    if isinstance(task, Question):
        return f"{text}\nGive only the answer, between {answers.OPENING} and {answers.CLOSING}."
    if stub := task.stub.strip():
        lead = "" if text == stub else f"{text}\n"
        text = f"{lead}Complete this Python code:\n{OPENING}{stub}\n```"
    shown = task.tests[: task.shown]
    if asserts := [test for test in shown if isinstance(test, str)]:
        text += f"\nYour code should pass {'this test' if len(asserts) == 1 else 'these tests'}:\n"
        text += "\n".join(asserts)
    if any(isinstance(test, StdioTest) for test in task.tests):
        text += "\nWrite a Python program that reads standard input and prints the answer."
    for test in shown:
        if isinstance(test, StdioTest):
            text += f"\nExample input:\n{test.input.rstrip()}\nExample output:\n{test.output.rstrip()}"
    return text


def code_of(answer: str) -> str:
    """An answer without the fence that `CodeFormat.answer` puts round it."""
    return answer.strip().removeprefix(OPENING).removesuffix("```")
