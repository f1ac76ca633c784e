"""The real LiteRT, as an oracle."""

from ai_edge_litert.interpreter import Interpreter, OpResolverType

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
# LiteRT's default: XNNPACK wherever it takes the node.
DEFAULT = OpResolverType.AUTO


def run(model, feeds, resolver=REFERENCE):
    """The outputs by name, for a model's bytes."""
    interpreter = _invoked(model, feeds, experimental_op_resolver_type=resolver)
    return _read(interpreter, interpreter.get_output_details())


def run_case(case, resolver=REFERENCE, profile=None):
    return case.results(run(case.model(profile), case.feeds, resolver))


def trace(model, feeds):
    """Every node's outputs by name, from the reference kernels."""
    interpreter = _invoked(
        model,
        feeds,
        experimental_op_resolver_type=REFERENCE,
        experimental_preserve_all_tensors=True,
    )
    computed = {index for node in interpreter._get_ops_details() for index in node["outputs"]}
    return _read(
        interpreter, [t for t in interpreter.get_tensor_details() if t["index"] in computed]
    )


def _invoked(model, feeds, **options):
    interpreter = Interpreter(model_content=model, num_threads=1, **options)
    inputs = interpreter.get_input_details()
    for details in inputs:
        if feeds[details["name"]].shape != tuple(details["shape"]):
            interpreter.resize_tensor_input(details["index"], feeds[details["name"]].shape)
    interpreter.allocate_tensors()
    for details in inputs:
        interpreter.set_tensor(details["index"], feeds[details["name"]])
    interpreter.invoke()
    return interpreter


def _read(interpreter, tensors):
    return {details["name"]: interpreter.get_tensor(details["index"]) for details in tensors}


def run_in_turn(model, feeds):
    """The outputs of one interpreter for each of the feeds, as it carries its state along."""
    interpreter = _invoked(model, feeds[0], experimental_op_resolver_type=REFERENCE)
    results = [_read(interpreter, interpreter.get_output_details())]
    for each in feeds[1:]:
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], each[details["name"]])
        interpreter.invoke()
        results.append(_read(interpreter, interpreter.get_output_details()))
    return results
