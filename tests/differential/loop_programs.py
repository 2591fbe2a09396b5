"""Gradients of loops, for `paddle_sequences.py`. The number of trips is an input, and the second run makes fewer.

Those of Paddle 1.8 are right only for loops that keep their state in arrays.
"""

import numpy as np
import paddle
from sequence_building import RELEASE, program, weight, with_gradients

#: Paddle 2.6.2 builds these, but fails to run their gradients or gets them wrong.
UNANSWERED = ("loop_with_a_branch", "loop_that_stacks", "loop_converted_with_a_list")

if RELEASE == 1:
    from paddle.fluid import layers

    while_loop, cond, tanh, matmul = layers.while_loop, layers.cond, layers.tanh, layers.matmul
    array_write, array_read, increment = layers.array_write, layers.array_read, layers.increment
else:
    while_loop, cond, tanh = paddle.static.nn.while_loop, paddle.static.nn.cond, paddle.tanh
    matmul, increment = paddle.matmul, paddle.increment
    array_write, array_read = paddle.tensor.array_write, paddle.tensor.array_read


def zero():
    counter = (layers.zeros if RELEASE == 1 else paddle.zeros)([1], "int64")
    counter.stop_gradient = True
    return counter


def counted(trips, body, *values):
    """The values after `trips` calls of `body(step, *values)`."""

    def trip(step, *values):
        following = body(step, *values)
        return [step + 1, *following]

    return while_loop(lambda step, *_: step < trips, trip, [zero(), *values])[1:]


def trips_in(x, *counts):
    return x.given([np.array([count]) for count in counts], is_fixed=True)


@program(releases=[2])
def loop_over_a_tensor(x):
    w = weight(3, 3)
    return with_gradients(counted(trips_in(x, 3, 1), lambda _, state: [tanh(matmul(state, w))], x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_over_two_tensors(x):
    w, first, second = weight(3, 3), x.dense(2, 3) * 1.0, x.dense(2, 3) * 2.0
    results = counted(trips_in(x, 3, 2), lambda _, a, b: [tanh(matmul(a, w) + b), a * b], first, second)
    return with_gradients([results[0] * results[1]])


@program(releases=[2])
def loop_with_an_unused_result(x):
    w, first, second = weight(3, 3), x.dense(2, 3) * 1.0, x.dense(2, 3) * 2.0
    results = counted(trips_in(x, 3, 2), lambda _, a, b: [tanh(matmul(a, w)), a + b], first, second)
    return with_gradients([results[1]])


@program
def loop_over_an_array(x):
    w, step, trips = weight(3, 3), zero(), trips_in(x, 3, 1)
    states = array_write(x.dense(2, 3), step)
    states.stop_gradient = False

    def trip(step, states):
        state = tanh(matmul(array_read(states, step), w))
        increment(step)
        return [step, array_write(state, step, states)]

    step, states = while_loop(lambda step, _: step < trips, trip, [step, states])
    return with_gradients([array_read(states, step)])


@program(releases=[2])
def loop_that_reads_its_step(x):
    w, inputs = weight(3, 3), x.dense(4, 3)

    def body(step, state):
        return [tanh(matmul(state + paddle.gather(inputs, step), w))]

    return with_gradients(counted(trips_in(x, 4, 2), body, x.dense(1, 3) * 1.0))


@program(releases=[2])
def loop_with_a_branch(x):
    w, v = weight(3, 3), weight(3)

    def body(step, state):
        return [cond(step % 2 == 0, lambda: tanh(matmul(state, w)), lambda: paddle.sin(state * v))]

    return with_gradients(counted(trips_in(x, 4, 3), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_in_a_loop(x):
    w, v = weight(3, 3), weight(3)

    def body(step, state):
        (inner,) = counted(step + 1, lambda _, state: [tanh(matmul(state, w))], state * v)
        return [inner + state]

    return with_gradients(counted(trips_in(x, 3, 2), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_in_a_branch(x):
    w, state, trips = weight(3, 3), x.dense(2, 3) * 1.0, trips_in(x, 3, 1)

    def looped():
        return counted(trips, lambda _, state: [tanh(matmul(state, w))], state * 2.0)[0]

    return with_gradients([cond(trips > 1, looped, lambda: matmul(state, w))])


@program(releases=[2])
def loop_with_a_stopped_gradient(x):
    w = weight(3, 3)

    def body(_, state):
        gate = paddle.cos(state)
        gate.stop_gradient = True
        return [tanh(matmul(state, w)) * gate]

    return with_gradients(counted(trips_in(x, 3, 2), body, x.dense(2, 3) * 1.0))


@program(releases=[2])
def loop_that_stacks(x):
    w, state = weight(3, 3), x.dense(2, 3) * 1.0
    history = paddle.tensor.create_array("float32")
    history.stop_gradient = False

    def body(step, state):
        state = tanh(matmul(state, w))
        array_write(state, step, history)
        return [state]

    counted(trips_in(x, 3, 2), body, state)
    return with_gradients([paddle.tensor.manipulation.tensor_array_to_tensor(history, 0, use_stack=True)[0]])


@program(releases=[2])
def loop_converted_with_a_list(x):
    """As dygraph-to-static writes a Python loop."""
    w, inputs, state = weight(3, 3), x.given([x.floats(4, 3), x.floats(2, 3)]), x.dense(3) * 1.0

    @paddle.jit.dy2static.program_translator.convert_to_static
    def recurrence(inputs, state, w):
        outputs = []
        for step in range(paddle.shape(inputs)[0]):
            state = paddle.tanh(paddle.matmul(state, w) + inputs[step])
            outputs.append(state)
        return paddle.concat(outputs) * state.sum()

    return with_gradients([recurrence(inputs, state, w)])


@program(releases=[2])
def loop_converted(x):
    w, inputs, state = weight(3, 3), x.given([x.floats(4, 3), x.floats(2, 3)]), x.dense(3) * 1.0

    @paddle.jit.dy2static.program_translator.convert_to_static
    def recurrence(inputs, state, w):
        total = paddle.zeros([3])
        total.stop_gradient = False
        for step in range(paddle.shape(inputs)[0]):
            state = paddle.tanh(paddle.matmul(state, w) + inputs[step])
            total = total + state * state
        return total + state

    return with_gradients([recurrence(inputs, state, w)])
