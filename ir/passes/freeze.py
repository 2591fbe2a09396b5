"""Tell weights from state."""

from newir.ir.core import Program, propagate_fixed
from newir.ir.ops.builtin import frozen_parameter


def freeze_parameters(program: Program) -> None:
    """Make each parameter that is never written a pure value, so that arithmetic on it need be done only once."""
    written = {op.attrs["name"] for op in program.walk() if op.name == "builtin.set_parameter"}
    for op in program.walk():
        if op.name == "builtin.get_parameter" and op.attrs["name"] not in written and op.is_used:
            op.definition = frozen_parameter  # it has the same attributes and the same type
            op.name = frozen_parameter.name
            propagate_fixed([op])
