"""Control flow and resource variables. The reader turns the variables into a graph's states."""

from bittrue.formats.tflite.schema import Builtin, Option

_NAME = (
    Option("container", ("Container",), is_text=True),
    Option("shared_name", ("SharedName",), is_text=True),
)

BUILTINS = (
    Builtin("ASSIGN_VARIABLE", "AssignVariable"),
    Builtin("CALL_ONCE", "CallOnce", "CallOnceOptions", subgraphs=("InitSubgraphIndex",)),
    Builtin("IF", "If", "IfOptions", subgraphs=("ThenSubgraphIndex", "ElseSubgraphIndex")),
    Builtin("READ_VARIABLE", "ReadVariable"),
    Builtin("VAR_HANDLE", "VarHandle", "VarHandleOptions", _NAME),
    Builtin("WHILE", "While", "WhileOptions", subgraphs=("CondSubgraphIndex", "BodySubgraphIndex")),
)
